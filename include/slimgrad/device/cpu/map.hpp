#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <utility>

#include "slimgrad/device/cpu/map_driver.hpp"

namespace slimgrad::detail::cpu {
inline namespace SLIMGRAD_ISA {

template <Element T>
SLIMGRAD_FN void put(Simd<T> value, T* to, bool add, Index i) {
  if (to) (add ? Simd<T>::load(to + i) + value : value).store(to + i);
}

/// All sources are loaded before any target is stored, so a target may share a source's buffer.
template <Element T, std::copy_constructible Kernel, int... From, int... To>
SLIMGRAD_FN void map_packets(const Kernel kernel, const T* const* sources, T* const* targets, const bool* adds,
                             Index count, std::integer_sequence<int, From...> /*sources*/,
                             std::integer_sequence<int, To...> /*targets*/) {
  using V = Simd<T>;
  const T* const from[] = {sources[From]...};
  T* const to[] = {targets[To]...};
  const bool add[] = {adds[To]...};
  for (Index i = 0; i < count; i += V::width) {
    const Lanes<V, sizeof...(To)> results{kernel(V::load(from[From] + i)...)};
    (put(results[To], to[To], add[To], i), ...);
  }
}

template <Element T, std::copy_constructible Kernel, int Sources, int Targets>
[[gnu::flatten]] void map_loop(const void* kernel, const T* const* sources, T* const* targets, const bool* adds,
                               Index count) {
  map_packets(*static_cast<const Kernel*>(kernel), sources, targets, adds, count,
              std::make_integer_sequence<int, Sources>(), std::make_integer_sequence<int, Targets>());
}

template <Element T, std::copy_constructible Kernel, std::size_t Sources, std::size_t Targets>
void map(const Kernel& kernel, const Shape& shape, std::span<const Source<T>, Sources> sources,
         std::span<const Target<T>, Targets> targets) {
  static_assert(Sources + Targets <= max_map_operands);
  drive_map<T>({&kernel, map_loop<T, Kernel, Sources, Targets>}, shape, sources, targets);
}

}  // namespace SLIMGRAD_ISA
}  // namespace slimgrad::detail::cpu
