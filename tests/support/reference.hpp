#pragma once

#include <string>

#include "support/support.hpp"

struct Array {
  Shape shape;
  Values values;
};

/// One line of reference/pytorch.txt, or null.
const Array* find_reference(const std::string& name, const std::string& role);
const Array& reference(const std::string& name, const std::string& role);

template <class T>
TensorOf<T> reference_tensor(const std::string& name, const std::string& role) {
  return TensorOf<T>::from(reference(name, role).values, reference(name, role).shape);
}

template <class T>
struct Inputs {
  std::vector<ParameterOf<T>> all;
  Labels ids;

  const ParameterOf<T>& operator[](int i) const { return all[i]; }
};

/// The inputs of a case in reference/pytorch.txt.
template <class T>
Inputs<T> inputs_of(const std::string& name) {
  Inputs<T> inputs;
  for (int i = 0; find_reference(name, "in" + std::to_string(i)) != nullptr; ++i) {
    inputs.all.emplace_back(reference_tensor<T>(name, "in" + std::to_string(i)));
  }
  if (find_reference(name, "ids") != nullptr) inputs.ids = reference_tensor<std::int64_t>(name, "ids");
  return inputs;
}

template <class T>
using Function = Callback<TensorOf<T>(const Inputs<T>&)>;

/// Empty if backward agrees with central differences at these inputs.
std::string finite_difference_mismatch(Inputs<double>& inputs, const Function<double>& function);

void check_against_pytorch(const std::string& name, const Function<float>& single, const Function<double>& twice,
                           const Function<sg::bfloat16>& brain, bool smooth, int roundings);

/// All the checks of one op, as in `check_op("softmax", GIVES(sg::softmax(in[0])))`, on the case of that name in
/// reference/pytorch.txt:
/// - values and gradients against PyTorch in float and double, and in bfloat16 against double on the same rounded
///   inputs, allowing for that many `roundings` in a row;
/// - gradients against finite differences, unless the case is not `smooth`;
/// - in each type and under every save policy, gradients with the same bits and a plan that is the measured peak;
/// - `sg::grad` against backward, and second derivatives against PyTorch;
/// - both update policies, and tiles and slabs of two.
/// Every test file is built for both devices, unless cuda/cuda.cmake leaves it out.
template <class F>
void check_op(const std::string& name, F function, bool smooth = true, int roundings = 2) {
  check_against_pytorch(name, function, function, function, smooth, roundings);
}

/// The function of `in` that the rest of the line spells out.
#define GIVES(...) [](const auto& in) { return sg::Tensor(__VA_ARGS__); }
