#pragma once

// Upcasts and rounds runs of elements.

#include <cstdint>

#include "slimgrad/detail/backend/cpu/simd.hpp"
#include "slimgrad/detail/core/address.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// For runs that are too short and too far apart for the hardware prefetcher.
template <class T>
SLIMGRAD_HOST_FN void prefetch_run(const T* first, Index count) {
  for (Index i = 0; i < count; i += 64 / sizeof(T)) SLIMGRAD_PREFETCH(first + i, 0, 2);
}

template <Element T>
SLIMGRAD_HOST_FN void prefetch_run(Address<const T> first, Index count) {
  prefetch_run(static_cast<const char*>(first.raw), count * size_of(first.type));
}

/// It is a plain copy if the types are the same.
template <Real S>
SLIMGRAD_HOST_FN void upcast_dense(const S* from, Index count, Computed<S>* to) {
  using V = Simd<Computed<S>>;
  Index i = 0;
  for (; i + V::width <= count; i += V::width) V::load(from + i).store(to + i);
  for (; i < count; ++i) to[i] = from[i];
}

template <std::floating_point T>
[[gnu::noinline]] void upcast_run(Address<const T> from, Index count, Index step, T* __restrict to) {
  if constexpr (std::same_as<T, float>) {
    if (step == 1 && from.type == Type::Byte) {
      for (Index i = 0; i < count; ++i) to[i] = from.template as<std::uint8_t>()[i];
      return;
    }
    if (step == 1 && from.type == Type::Bfloat16) return upcast_dense(from.template as<bfloat16>(), count, to);
  }
  SLIMGRAD_UNROLL(1)
  for (Index i = 0; i < count; ++i) to[i] = from.get(i * step);
}

/// The loops for dense runs are `Address::set` with its choices made beforehand, which lets them vectorise.
template <std::floating_point T>
[[gnu::noinline]] void round_run(const T* __restrict from, int count, Address<T> to, Index step,
                                 StochasticRounding rounding = {}) {
  if constexpr (std::same_as<T, float>) {
    if (step == 1 && to.type == Type::Byte && rounding.on) {
      auto* __restrict const bytes = to.template as<std::uint8_t>();
      for (int i = 0; i < count; ++i) bytes[i] = to_byte(from[i], rounding.noise(i));
      return;
    }
    if (step == 1 && to.type == Type::Bfloat16) {
      bfloat16* const rounded = to.template as<bfloat16>();
      int i = 0;
      for (; !rounding.on && i + Simd<T>::width <= count; i += Simd<T>::width)
        Simd<T>::load(from + i).store(rounded + i);
      for (; !rounding.on && i < count; ++i) rounded[i] = from[i];
      for (; i < count; ++i) rounded[i].bits = bfloat16::stochastic(from[i], rounding.noise(i)).bits;
      return;
    }
  }
  SLIMGRAD_UNROLL(1)
  for (int i = 0; i < count; ++i) to.set(i * step, from[i], rounding);
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
