#pragma once

#include "slimgrad/ops/dropout.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad::nn {

/// A layer that applies `dropout` in training mode, and is the identity otherwise. It has no parameters, so one type
/// serves every element type and device.
/// x: [...] -> [...]
struct Dropout {
  double p;
  bool training = true;

  explicit Dropout(double probability = 0.5) : p(probability) {
    detail::require_fraction("Dropout", "the probability", p);
  }

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    return dropout(x, training ? p : 0);
  }

  void fields(detail::FieldVisitor auto&& /*visit*/) {}
};

}  // namespace slimgrad::nn
