#pragma once

// The lazy initializers: constants, and uniform and normal random numbers.

#include <numbers>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/graph/leaf.hpp"
#include "slimgrad/detail/graph/random_state.hpp"

namespace slimgrad::detail {

struct UniformKernel {
  static constexpr bool takes_noise = true;
  double shift;
  double scale;
  double most;

  template <Lane V>
  SLIMGRAD_FN V operator()(V uniform) const {
    return min(fma(uniform, V(scale), V(shift)), V(most));
  }
};

/// The Box-Muller transform.
struct NormalKernel {
  static constexpr bool takes_noise = true;

  template <Lane V>
  SLIMGRAD_FN V operator()(V radius, V turn) const {
    return sqrt(V(-2) * log(V(1) - radius)) * cos(V(2 * std::numbers::pi) * turn);
  }
};

inline namespace engine {

template <Element T, Device D>
LazyInitializer constant_initializer(T value) {
  const auto write = [](const LazyInitializer& self, void* data, Index /*first*/, Index count) {
    using C = Computed<T>;
    fill<C, D>({static_cast<T*>(data), Shape(count)},
               Real<T> ? static_cast<C>(self.shift) : static_cast<C>(self.integer));
  };
  return {.write = write,
          .device = &device_info<D>,
          .shift = static_cast<double>(value),
          .integer = converted<std::int64_t>(value),
          .is_constant = true};
}
SLIMGRAD_ENTRY_FOR_ELEMENT(constant_initializer);

template <Real T, Device D>
LazyInitializer uniform_initializer(double low, double high) {
  const auto write = [](const LazyInitializer& self, void* data, Index first, Index count) {
    const View<T> result(static_cast<T*>(data), Shape(count));
    map<Computed<T>, D>(UniformKernel{self.shift, self.scale, self.most}, result.shape(),
                        {self.noise<Computed<T>>(0, first, count)}, {result});
  };
  // Rounding to bfloat16 must not reach a positive `high`.
  const double most = std::same_as<T, bfloat16> ? high * (1 - 0x1p-8) : high;
  return {.write = write,
          .device = &device_info<D>,
          .shift = low,
          .scale = high - low,
          .most = most,
          .keys = {next_random_key()}};
}
SLIMGRAD_ENTRY_FOR_REAL(uniform_initializer);

template <Real T, Device D>
LazyInitializer normal_initializer() {
  const auto write = [](const LazyInitializer& self, void* data, Index first, Index count) {
    const View<T> result(static_cast<T*>(data), Shape(count));
    map<Computed<T>, D>(NormalKernel{}, result.shape(),
                        {self.noise<Computed<T>>(0, first, count), self.noise<Computed<T>>(1, first, count)}, {result});
    const auto within = [&](Index element) { return std::clamp<Index>(element - first, 0, count); };
    if (within(self.zeros.begin) < within(self.zeros.end))
      fill<Computed<T>, D>(sliced(result, 0, within(self.zeros.begin), within(self.zeros.end)), 0);
  };
  return {.write = write, .device = &device_info<D>, .keys = {next_random_key(), next_random_key()}};
}
SLIMGRAD_ENTRY_FOR_REAL(normal_initializer);

}  // namespace engine

}  // namespace slimgrad::detail
