#pragma once

#include <slimgrad/detail/platform/dispatch.hpp>

enum class LaneFunction : std::uint8_t { Exp, Expm1, Log, Log1p, Sqrt, Sin, Cos, Tanh, Erf };

/// One instruction set's SIMD functions, on packets that are filled with one number.
template <class T>
struct LaneFunctions {
  slimgrad::detail::Isa isa;
  int width;
  T (*first_lane)(LaneFunction function, T x);
  T (*sum_of_lanes)(LaneFunction function, T x);
};

/// Those of the instruction set that the kernels use.
template <class T>
const LaneFunctions<T>& lane_functions();
