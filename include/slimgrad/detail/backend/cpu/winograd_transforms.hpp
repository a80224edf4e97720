#pragma once

// The transforms of Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016), which makes 16 outputs from 36 products where
// the direct way takes 144. It evaluates polynomials at 0, a, -a, b, -b and infinity. With a = 5/8 and b = 3/2 it
// rounds several times less than with the usual 1 and 2.

#include <concepts>

#include "slimgrad/detail/backend/cpu/simd.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD::winograd {

inline constexpr double a = 0.625;
inline constexpr double b = 1.5;
// Lagrange's weights for the points 0, a and b.
inline constexpr double at_0 = 1 / (a * a * b * b);
inline constexpr double at_a = 1 / (2 * a * a * (a * a - b * b));
inline constexpr double at_b = 1 / (2 * b * b * (b * b - a * a));

struct FromInputs {
  static constexpr int from = 6;
  static constexpr int to = 6;

  template <Lane V>
  SLIMGRAD_HOST_FN static Lanes<V, to> along_axis(const V (&x)[from]) {
    const V even_a = fma(x[2], V(-b * b), x[4]);
    const V odd_a = fma(x[1], V(-b * b), x[3]);
    const V even_b = fma(x[2], V(-a * a), x[4]);
    const V odd_b = fma(x[1], V(-a * a), x[3]);
    return {fma(fma(x[0], V(-b * b), x[2]), V(-a * a), even_a),
            fma(odd_a, V(a), even_a),
            fma(odd_a, V(-a), even_a),
            fma(odd_b, V(b), even_b),
            fma(odd_b, V(-b), even_b),
            fma(odd_a, V(-a * a), fma(x[3], V(-b * b), x[5]))};
  }
};

struct FromWeights {
  static constexpr int from = 3;
  static constexpr int to = 6;

  template <Lane V>
  SLIMGRAD_HOST_FN static Lanes<V, to> along_axis(const V (&x)[from]) {
    const V even_a = fma(x[2], V(at_a * a * a), x[0] * V(at_a));
    const V even_b = fma(x[2], V(at_b * b * b), x[0] * V(at_b));
    return {x[0] * V(at_0),
            fma(x[1], V(at_a * a), even_a),
            fma(x[1], V(-at_a * a), even_a),
            fma(x[1], V(at_b * b), even_b),
            fma(x[1], V(-at_b * b), even_b),
            x[2]};
  }
};

struct ToOutputs {
  static constexpr int from = 6;
  static constexpr int to = 4;

  template <Lane V>
  SLIMGRAD_HOST_FN static Lanes<V, to> along_axis(const V (&x)[from]) {
    const V even_a = x[1] + x[2];
    const V odd_a = x[1] - x[2];
    const V even_b = x[3] + x[4];
    const V odd_b = x[3] - x[4];
    return {x[0] + even_a + even_b, fma(odd_a, V(a), odd_b * V(b)), fma(even_a, V(a * a), even_b * V(b * b)),
            fma(odd_a, V(a * a * a), fma(odd_b, V(b * b * b), x[5]))};
  }
};

/// The transpose of ToOutputs, for their gradient.
struct FromOutputs {
  static constexpr int from = 4;
  static constexpr int to = 6;

  template <Lane V>
  SLIMGRAD_HOST_FN static Lanes<V, to> along_axis(const V (&x)[from]) {
    const V even_a = fma(x[2], V(a * a), x[0]);
    const V odd_a = fma(x[3], V(a * a), x[1]);
    const V even_b = fma(x[2], V(b * b), x[0]);
    const V odd_b = fma(x[3], V(b * b), x[1]);
    return {
        x[0], fma(odd_a, V(a), even_a), fma(odd_a, V(-a), even_a), fma(odd_b, V(b), even_b), fma(odd_b, V(-b), even_b),
        x[3]};
  }
};

/// The transpose of FromWeights, for their gradient.
struct ToWeights {
  static constexpr int from = 6;
  static constexpr int to = 3;

  template <Lane V>
  SLIMGRAD_HOST_FN static Lanes<V, to> along_axis(const V (&x)[from]) {
    const V even_a = (x[1] + x[2]) * V(at_a);
    const V even_b = (x[3] + x[4]) * V(at_b);
    return {fma(x[0], V(at_0), even_a + even_b), fma(x[1] - x[2], V(at_a * a), (x[3] - x[4]) * V(at_b * b)),
            fma(even_a, V(a * a), fma(even_b, V(b * b), x[5]))};
  }
};

/// Applies a transform down the columns of a square, and then along its rows. Both callables take a row-major position.
template <std::default_initializable Transform, std::invocable<int> Load, std::invocable<int, Simd<float>> Store>
SLIMGRAD_HOST_FN void transform(const Load& load, const Store& store) {
  using V = Simd<float>;
  V halfway[Transform::to][Transform::from];
  SLIMGRAD_UNROLL(6)
  for (int j = 0; j < Transform::from; ++j) {
    V column[Transform::from];
    SLIMGRAD_UNROLL(6)
    for (int i = 0; i < Transform::from; ++i) column[i] = load(i * Transform::from + j);
    const Lanes<V, Transform::to> made = Transform::along_axis(column);
    SLIMGRAD_UNROLL(6)
    for (int i = 0; i < Transform::to; ++i) halfway[i][j] = made[i];
  }
  SLIMGRAD_UNROLL(6)
  for (int i = 0; i < Transform::to; ++i) {
    const Lanes<V, Transform::to> made = Transform::along_axis(halfway[i]);
    SLIMGRAD_UNROLL(6)
    for (int j = 0; j < Transform::to; ++j) store(i * Transform::to + j, made[j]);
  }
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD::winograd
