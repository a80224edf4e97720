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
    return {logistic(logit) - target, -logit};
  }
};

/// Each positive target counts `weight` times.
struct WeightedBinaryCrossEntropy {
  template <Lane V>
  SLIMGRAD_FN V value(V logit, V target, V weight) const {
    return scale_or_zero(V(1) - target, Softplus{}.value(logit)) +
           scale_or_zero(weight * target, Softplus{}.value(-logit));
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 3> slopes(V logit, V target, V weight, V /*y*/) const {
    const V if_positive = Softplus{}.value(-logit);
    return {(V(1) - target) * logistic(logit) - weight * target * logistic(-logit),
            weight * if_positive - Softplus{}.value(logit), target * if_positive};
  }
};

inline void require_same_shape(std::string_view op, const Shape& prediction, const Shape& target) {
  if (prediction == target) return;
  fail<ShapeError>(op, ": the prediction has shape ", prediction, " but the target has ", target,
                   "; losses do not broadcast, so reshape one to match");
}

template <TensorLike X>
Edge reduced(std::string_view op, const X& terms, Reduction reduction) {
  if (reduction == Reduction::None) return fold(op, terms, Fold::None, terms.shape());
  return fold(op, terms, reduction == Reduction::Mean ? Fold::Mean : Fold::Sum, Shape());
}

template <std::copy_constructible F, TensorLike A, TensorLike B, TensorLike... Weight>
TensorFor<A> loss(std::string_view op, const F& function, Reduction reduction, const A& a, const B& b,
                  const Weight&... weight) {
  require_same_shape(op, a.shape(), b.shape());
  return tensor_like<A>(reduced(op, combine(op, function, a, b, weight...), reduction));
}

}  // namespace detail

/// The mean squared error: (prediction - target)^2, reduced. The shapes must be equal, since losses do not broadcast.
/// prediction, target: [...] -> [], or [...] with Reduction::None
template <TensorLike A, TensorLike B>
detail::TensorFor<A> mse(const A& prediction, const B& target, LossOptions options = {}) {
  return detail::loss("mse", detail::SquaredError{}, options.reduction, prediction, target);
}

/// The binary cross-entropy of sigmoid(logits) against targets from 0 to 1. The shapes must be equal.
/// logits, target: [...] -> [], or [...] with Reduction::None
template <TensorLike A, TensorLike B>
detail::TensorFor<A> bce_with_logits(const A& logits, const B& target, LossOptions options = {}) {
  return detail::loss("bce_with_logits", detail::BinaryCrossEntropy{}, options.reduction, logits, target);
}

/// The same, where a positive target counts `pos_weight` times. That broadcasts to the logits, and is usually
/// [classes].
template <TensorLike A, TensorLike B, TensorLike W>
detail::TensorFor<A> bce_with_logits(const A& logits, const B& target, const W& pos_weight, LossOptions options = {}) {
  detail::require_broadcasts("bce_with_logits", "pos_weight", pos_weight.shape(), logits.shape());
  return detail::loss("bce_with_logits", detail::WeightedBinaryCrossEntropy{}, options.reduction, logits, target,
                      pos_weight);
}

}  // namespace slimgrad
