#pragma once

// Native kernels serve float and bfloat16. Their oracle is the general code in double, which other tests compare with
// PyTorch.

#include <random>

#include "support/support.hpp"

/// The result and every gradient, from inputs that bfloat16 holds exactly.
template <class T, class F>
std::vector<Values> outcome(const std::vector<Shape>& shapes, F function, bool recomputes = false) {
  sg::seed(1);
  const auto noise = [](const Shape& shape) { return sg::cast<T>(TensorOf<Bf16>::randn(shape)); };
  std::vector<ParameterOf<T>> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) inputs.emplace_back(noise(shape));
  std::vector<Values> all{values_of(function(inputs))};
  const TensorOf<T> y = function(inputs);
  // With noise alone, a gradient of one number may cancel to almost nothing, and so have any relative error.
  const TensorOf<T> loss = sg::sum(y * (noise(y.shape()) + y));
  recomputes ? sg::backward(loss, RedoAll{}) : sg::backward(loss);
  for (const ParameterOf<T>& input : inputs) all.push_back(values_of(input.grad()));
  return all;
}

template <class F>
void check_against_double(const std::vector<Shape>& shapes, F function, double tolerance = 1e-5) {
  const std::vector<Values> expected = outcome<double>(shapes, function);
  const std::vector<Values> single = outcome<float>(shapes, function);
  const std::vector<Values> bf16 = outcome<Bf16>(shapes, function);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("result or gradient ", i);
    if (std::ranges::all_of(expected[i], [](double x) { return std::abs(x) < 1e-12; })) {
      // As for a query that sees one key. An error has nothing to be relative to.
      for (const Values& actual : {single[i], bf16[i]}) CHECK(difference(actual, expected[i], 1e-4) == "");
      continue;
    }
    CHECK(relative_error(single[i], expected[i]) < tolerance);
    CHECK(relative_error(bf16[i], expected[i]) < 2e-2);
  }
  CHECK((outcome<float>(shapes, function, true) == single));
  if (on_gpu) CHECK((outcome<Bf16>(shapes, function, true) == bf16));
}

/// Runs of equal ids, some of which are padding or come again.
inline Labels random_segments(std::mt19937& random, Index batch, Index keys) {
  std::vector<std::int64_t> ids;
  while (std::ssize(ids) < batch * keys) ids.resize(ids.size() + 1 + random() % 90, static_cast<int>(random() % 4));
  ids.resize(batch * keys);
  ids.back() = ids[ids.size() - 2] = 1;
  return Labels::from(ids, {batch, keys});
}
