// The element-wise steps of the norms.
#pragma once

#include "slimgrad/detail/backend/lane.hpp"

namespace slimgrad::detail {

struct InverseDeviation {
  double eps;

  template <Lane V>
  SLIMGRAD_FN V operator()(V variance) const {
    return V(1) / sqrt(variance + V(eps));
  }
};

struct NormalizeKernel {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V mean, V scale, V weight, V bias) const {
    return fma((x - mean) * scale, weight, bias);
  }
};

/// The terms of four sums: two that the input's gradient needs, then the weight's gradient and the bias's.
struct NormalizeSums {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 4> operator()(V gradient, V x, V mean, V scale, V weight) const {
    const V along = gradient * ((x - mean) * scale);
    return {gradient * weight, along * weight, along, gradient};
  }
};

struct NormalizeGradient {
  double inverse_count;  // 1 / the number of terms in a moment

  template <Lane V>
  SLIMGRAD_FN V operator()(V gradient, V x, V mean, V scale, V weight, V total, V total_along) const {
    return scale * (gradient * weight - V(inverse_count) * fma((x - mean) * scale, total_along, total));
  }
};

/// The terms of the gradients of a norm's bias and weight. In a batch norm a column has one weight, so the input's
/// gradient follows from these two sums.
struct AffineSums {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V gradient, V x, V mean, V scale) const {
    return {gradient, gradient * ((x - mean) * scale)};
  }
};

struct BatchNormGradient {
  double inverse_count;

  template <Lane V>
  SLIMGRAD_FN V operator()(V gradient, V x, V mean, V scale, V weight, V total, V total_along) const {
    return scale * weight * (gradient - V(inverse_count) * fma((x - mean) * scale, total_along, total));
  }
};

}  // namespace slimgrad::detail
