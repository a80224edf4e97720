#pragma once

#include <utility>

#include "slimgrad/nn/initialize.hpp"
#include "slimgrad/ops/matmul.hpp"

namespace slimgrad::nn {

struct LinearOptions {
  bool bias = true;
};

/// A fully connected layer, x weight^T + bias, initialised like torch.nn.Linear.
/// x: [..., inputs] -> [..., outputs]
template <Real T = float, Device D = Cpu>
struct Linear {
  Parameter<T, D> weight;  ///< [outputs, inputs]
  Parameter<T, D> bias;    ///< [outputs], or empty.

  [[gnu::cold]] Linear(Index inputs, Index outputs, LinearOptions options = {})
      : weight(detail::fan_in_uniform<T, D>(detail::layer_shape("Linear", {outputs, inputs}), inputs)) {
    if (options.bias) bias = detail::fan_in_uniform<T, D>({outputs}, inputs);
  }

  /// Takes over an existing weight and bias. The bias may be empty.
  Linear(Parameter<T, D> matrix, Parameter<T, D> offsets) : weight(std::move(matrix)), bias(std::move(offsets)) {}

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    return bias ? linear(x, weight, bias) : linear(x, weight);
  }

  void fields(detail::FieldVisitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
  }
};

}  // namespace slimgrad::nn
