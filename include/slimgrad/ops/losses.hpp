#pragma once

#include <cstdint>
#include <string_view>

#include "slimgrad/expr/activations.hpp"

// The element-wise losses, which fuse with the expressions that they are given.

namespace slimgrad {

/// How a loss combines its terms. None returns them all.
enum class Reduction : std::uint8_t { Mean, Sum, None };

struct LossOptions {
  Reduction reduction = Reduction::Mean;
};

namespace detail {

struct SquaredError {
  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    return (a - b) * (a - b);
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V a, V b, V /*y*/) const {
    return {V(2) * (a - b), V(2) * (b - a)};
  }
};

struct BinaryCrossEntropy {
  template <Lane V>
  SLIMGRAD_FN V value(V logit, V target) const {
    return scale_or_zero(where(logit > V(0), V(1), V(0)) - target, logit) + log1p(exp(-abs(logit)));
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V logit, V target, V /*y*/) const {
    return {Sigmoid{}.value(logit) - target, -logit};
  }
};

template <std::copy_constructible F, TensorLike A, TensorLike B>
TensorFor<A> loss(std::string_view op, const F& function, const A& a, const B& b, Reduction reduction) {
  if (a.shape() != b.shape()) {
    fail<ShapeError>(op, ": the prediction has shape ", a.shape(), " but the target has ", b.shape(),
                     "; losses do not broadcast, so reshape one to match");
  }
  const auto each = combine(op, function, a, b);
  if (reduction == Reduction::None) return tensor_like<A>(each.folded(op, Fold::None, a.shape()));
  return tensor_like<A>(each.folded(op, reduction == Reduction::Mean ? Fold::Mean : Fold::Sum, Shape()));
}

}  // namespace detail

/// The mean squared error: (prediction - target)^2, reduced. The shapes must be equal, since losses do not broadcast.
/// prediction, target: [...] -> [], or [...] with Reduction::None
template <TensorLike A, TensorLike B>
detail::TensorFor<A> mse(const A& prediction, const B& target, LossOptions options = {}) {
  return detail::loss("mse", detail::SquaredError{}, prediction, target, options.reduction);
}

/// The binary cross-entropy of sigmoid(logits) against targets from 0 to 1. The shapes must be equal.
/// logits, target: [...] -> [], or [...] with Reduction::None
template <TensorLike A, TensorLike B>
detail::TensorFor<A> bce_with_logits(const A& logits, const B& target, LossOptions options = {}) {
  return detail::loss("bce_with_logits", detail::BinaryCrossEntropy{}, logits, target, options.reduction);
}

}  // namespace slimgrad
