#pragma once

// The only part of `map` that is compiled for each kernel, and so the only one that a user's file needs.

#include <concepts>
#include <span>
#include <utility>

#include "slimgrad/detail/backend/cpu/simd.hpp"
#include "slimgrad/detail/backend/operands.hpp"

namespace slimgrad::detail::cpu {

/// One build of a kernel's loop, which runs over `count` dense elements, a whole number of packets. It skips null
/// targets.
struct MapLoop {
  void (*run)(const void* kernel, void* const* operands, const bool* adds, Index count);
  Index width;  // Of a packet, in elements.
};

/// One call of `map`, without the kernel's type.
template <Arithmetic T>
struct MapCall {
  const MapLoop& loop;
  const void* kernel;
  const Shape& shape;
  std::span<const Source<T>> sources;
  std::span<const Target<T>> targets;
};

/// Names a loop, whatever its build.
template <Arithmetic T, std::copy_constructible Kernel, int Sources, int Targets>
struct LoopKey {};

inline namespace SLIMGRAD_BUILD {

template <Element T>
SLIMGRAD_HOST_FN void put(Simd<T> value, T* to, bool add, Index i) {
  if (to) (add ? Simd<T>::load(to + i) + value : value).store(to + i);
}

template <Element T, std::copy_constructible Kernel, class Sources, class Targets>
struct Loop;

template <Element T, std::copy_constructible Kernel, int... From, int... To>
struct Loop<T, Kernel, std::integer_sequence<int, From...>, std::integer_sequence<int, To...>> {
  static_assert(sizeof...(From) + sizeof...(To) <= max_map_operands);

  /// All sources are loaded before any target is stored, so a target may share a source's buffer.
  [[gnu::flatten]] static void run(const void* erased_kernel, void* const* operands, const bool* adds, Index count) {
    using V = Simd<T>;
    const Kernel kernel = *static_cast<const Kernel*>(erased_kernel);
    const T* const from[] = {static_cast<const T*>(operands[From])...};
    T* const to[] = {static_cast<T*>(operands[sizeof...(From) + To])...};
    const bool add[] = {adds[sizeof...(From) + To]...};
    for (Index i = 0; i < count; i += V::width) {
      const Lanes<V, sizeof...(To)> results{kernel(V::load(from[From] + i)...)};
      (put(results[To], to[To], add[To], i), ...);
    }
  }

  SLIMGRAD_HIDDEN static constexpr MapLoop table{run, Simd<T>::width};
};

template <Arithmetic T, std::copy_constructible Kernel, int Sources, int Targets>
const MapLoop& fastest_loop() {
  using Own = Loop<T, Kernel, std::make_integer_sequence<int, Sources>, std::make_integer_sequence<int, Targets>>;
  return fastest<LoopKey<T, Kernel, Sources, Targets>, &Own::table>();
}

}  // namespace SLIMGRAD_BUILD

}  // namespace slimgrad::detail::cpu
