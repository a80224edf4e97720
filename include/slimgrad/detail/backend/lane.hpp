#pragma once

#include <concepts>
#include <limits>

#include "slimgrad/detail/core/config.hpp"

namespace slimgrad {

/// What a kernel computes with: a SIMD packet on the CPU, one number on the GPU. A lane is built from a number, and has
/// arithmetic, comparisons, `where(comparison, a, b)` and the functions of <cmath> that docs/extending.md lists.
template <class V>
concept Lane = requires(V a, V b) {
  typename V::Mask;
  V(0);
  { a + b } -> std::same_as<V>;
  { where(a < b, a, b) } -> std::same_as<V>;
};

namespace detail {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// Several lanes, for kernels with several results. std::array is not callable from device code.
template <Lane V, int Count>
struct Lanes {
  V items[Count];

  SLIMGRAD_FN V& operator[](int i) { return items[i]; }
  SLIMGRAD_FN const V& operator[](int i) const { return items[i]; }
};

/// `factor * x`, but 0 where `factor` is 0 even if `x` is infinite or NaN.
template <Lane V>
SLIMGRAD_FN V scale_or_zero(V factor, V x) {
  return where(factor == V(0), V(0), factor * x);
}

/// `a * b`, but 0 where either is 0.
template <Lane V>
SLIMGRAD_FN V gate_product(V a, V b) {
  return where(b == V(0), V(0), scale_or_zero(a, b));
}

template <Lane V>
SLIMGRAD_FN typename V::Mask is_nan(V x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

template <Lane V>
SLIMGRAD_FN typename V::Mask is_finite(V x) {
  return abs(x) < V(infinity);
}

/// Whether a comparison holds in any lane. This is the GPU's, and the CPU's Mask has its own.
SLIMGRAD_FN bool any_lane(bool mask) { return mask; }

/// The larger value, or NaN if either is.
template <Lane V>
SLIMGRAD_FN V max_or_nan(V a, V b) {
  return where(is_nan(b), b, max(a, b));
}

/// Whether `a` takes the place of `b` as the largest so far. The first NaN stays.
template <Element T>
SLIMGRAD_FN bool outranks(T a, T b) {
  return b == b && !(a <= b);  // NOLINT(misc-redundant-expression): false for NaN
}

struct Identity {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x) const {
    return x;
  }
};

struct Times {
  template <Lane V>
  SLIMGRAD_FN V operator()(V a, V b) const {
    return a * b;
  }
};

}  // namespace detail
}  // namespace slimgrad
