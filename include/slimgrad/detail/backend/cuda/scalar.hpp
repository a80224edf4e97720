#pragma once

#include <cmath>

#include "slimgrad/detail/backend/lane.hpp"

namespace slimgrad::detail::cuda {

/// The GPU's Lane: one number in one thread.
template <Element T>
struct Scalar {
  using Mask = bool;

  T value;

  Scalar() = default;
  template <Number N>
  SLIMGRAD_FN Scalar(N number) : value(static_cast<T>(number)) {}

  SLIMGRAD_FN friend Scalar operator+(Scalar a, Scalar b) { return a.value + b.value; }
  SLIMGRAD_FN friend Scalar operator-(Scalar a, Scalar b) { return a.value - b.value; }
  SLIMGRAD_FN friend Scalar operator*(Scalar a, Scalar b) { return a.value * b.value; }
  SLIMGRAD_FN friend Scalar operator/(Scalar a, Scalar b) { return a.value / b.value; }
  SLIMGRAD_FN friend Scalar operator-(Scalar a) { return -a.value; }
  SLIMGRAD_FN friend Scalar& operator+=(Scalar& a, Scalar b) { return a = a + b; }
  SLIMGRAD_FN friend Scalar& operator-=(Scalar& a, Scalar b) { return a = a - b; }
  SLIMGRAD_FN friend Scalar& operator*=(Scalar& a, Scalar b) { return a = a * b; }
  SLIMGRAD_FN friend Scalar& operator/=(Scalar& a, Scalar b) { return a = a / b; }

  SLIMGRAD_FN friend bool operator==(Scalar a, Scalar b) { return a.value == b.value; }
  SLIMGRAD_FN friend bool operator!=(Scalar a, Scalar b) { return a.value != b.value; }
  SLIMGRAD_FN friend bool operator<(Scalar a, Scalar b) { return a.value < b.value; }
  SLIMGRAD_FN friend bool operator<=(Scalar a, Scalar b) { return a.value <= b.value; }
  SLIMGRAD_FN friend bool operator>(Scalar a, Scalar b) { return a.value > b.value; }
  SLIMGRAD_FN friend bool operator>=(Scalar a, Scalar b) { return a.value >= b.value; }
  SLIMGRAD_FN friend bool all_finite(Scalar x) { return is_finite(x); }
  SLIMGRAD_FN friend Scalar where(bool mask, Scalar a, Scalar b) { return mask ? a.value : b.value; }

  // Not fmin and fmax, which drop a NaN in the first argument.
  SLIMGRAD_FN friend Scalar min(Scalar a, Scalar b) { return where(b < a, b, a); }
  SLIMGRAD_FN friend Scalar max(Scalar a, Scalar b) { return where(a < b, b, a); }
  SLIMGRAD_FN friend Scalar abs(Scalar x) { return std::abs(x.value); }
  SLIMGRAD_FN friend Scalar fma(Scalar a, Scalar b, Scalar c) { return std::fma(a.value, b.value, c.value); }
  SLIMGRAD_FN friend Scalar sqrt(Scalar x) { return std::sqrt(x.value); }
  SLIMGRAD_FN friend Scalar exp(Scalar x) { return std::exp(x.value); }
  SLIMGRAD_FN friend Scalar expm1(Scalar x) { return std::expm1(x.value); }
  SLIMGRAD_FN friend Scalar log(Scalar x) { return std::log(x.value); }
  SLIMGRAD_FN friend Scalar log1p(Scalar x) { return std::log1p(x.value); }
  SLIMGRAD_FN friend Scalar sin(Scalar x) { return std::sin(x.value); }
  SLIMGRAD_FN friend Scalar cos(Scalar x) { return std::cos(x.value); }
  SLIMGRAD_FN friend Scalar tanh(Scalar x) { return std::tanh(x.value); }
  SLIMGRAD_FN friend Scalar erf(Scalar x) { return std::erf(x.value); }
  SLIMGRAD_FN friend Scalar pow(Scalar base, Scalar exponent) { return std::pow(base.value, exponent.value); }
};

}  // namespace slimgrad::detail::cuda
