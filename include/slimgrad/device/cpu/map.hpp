#pragma once

#include <concepts>
#include <utility>

#include "slimgrad/device/cpu/map_driver.hpp"

namespace slimgrad::detail::cpu {

template <Element T>
[[gnu::noinline]] MapOperand erased(const Source<T>& source) {
  using Kind = typename Source<T>::Kind;
  // Sources are only ever read.
  void* data = const_cast<void*>(source.kind == Kind::Constant ? &source.constant : source.data.raw);
  return {data, &source.layout, source.kind == Kind::Noise ? &source.key : nullptr, Write::Store, source.data.type, {}};
}

template <Element T>
[[gnu::noinline]] MapOperand erased(const Target<T>& target) {
  return {target.view.data().raw, &target.view.layout(), nullptr, target.write, target.view.data().type, target.dither};
}

inline namespace SLIMGRAD_ISA {

template <Element T>
SLIMGRAD_HOST_FN void put(Simd<T> value, T* to, bool add, Index i) {
  if (to) (add ? Simd<T>::load(to + i) + value : value).store(to + i);
}

template <Element T, std::copy_constructible Kernel, class Sources, class Targets>
struct Map;

template <Element T, std::copy_constructible Kernel, int... From, int... To>
struct Map<T, Kernel, std::integer_sequence<int, From...>, std::integer_sequence<int, To...>> {
  /// All sources are loaded before any target is stored, so a target may share a source's buffer.
  [[gnu::flatten]] static void loop(const void* erased_kernel, void* const* operands, const bool* adds, Index count) {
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

  static void run(const Kernel& kernel, const Shape& shape, const Source<T>* sources, const Target<T>* targets) {
    static_assert(sizeof...(From) + sizeof...(To) <= max_map_operands);
    const MapOperand operands[] = {erased(sources[From])..., erased(targets[To])...};
    drive_map({&kernel, loop}, shape, operands, sizeof...(From), sizeof...(To), Tiles<T>::ops);
  }
};

}  // namespace SLIMGRAD_ISA
}  // namespace slimgrad::detail::cpu
