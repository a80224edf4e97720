// This file is compiled for each instruction set.

#include "lane_functions.hpp"

#include <slimgrad/detail/backend/cpu/simd.hpp>

namespace {

using slimgrad::detail::cpu::Simd;

template <class T>
[[gnu::flatten]] Simd<T> apply(LaneFunction function, Simd<T> x) {
  const Simd<T> results[] = {exp(x), expm1(x), log(x), log1p(x), sqrt(x), sin(x), cos(x), tanh(x), erf(x)};
  return results[static_cast<int>(function)];
}

template <class T>
T first_lane(LaneFunction function, T x) {
  T lanes[Simd<T>::width];
  apply<T>(function, x).store(lanes);
  return lanes[0];
}

template <class T>
T sum_of_lanes(LaneFunction function, T x) {
  return apply<T>(function, x).total();
}

template <class T>
constexpr LaneFunctions<T> own{slimgrad::detail::Isa::SLIMGRAD_ISA, Simd<T>::width, first_lane<T>, sum_of_lanes<T>};

}  // namespace

template <class T>
const LaneFunctions<T>& lane_functions() {
  return slimgrad::detail::fastest<LaneFunctions<T>, &own<T>>();
}

template const LaneFunctions<float>& lane_functions();
template const LaneFunctions<double>& lane_functions();
