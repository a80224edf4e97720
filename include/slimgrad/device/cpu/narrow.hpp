#pragma once

// Widens and rounds runs of elements.

#include <cstdint>

#include "slimgrad/core/address.hpp"
#include "slimgrad/device/cpu/simd.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_ISA {

/// A copy, if the types are the same.
template <Real S>
SLIMGRAD_HOST_FN void widen_dense(const S* from, Index count, Computed<S>* to) {
  using V = Simd<Computed<S>>;
  Index i = 0;
  for (; i + V::width <= count; i += V::width) V::load(from + i).store(to + i);
  for (; i < count; ++i) to[i] = from[i];
}

template <std::floating_point T>
[[gnu::noinline]] void widen_run(Address<const T> from, Index count, Index step, T* __restrict to) {
  if constexpr (std::same_as<T, float>) {
    if (step == 1 && from.type == Type::Byte) {
      for (Index i = 0; i < count; ++i) to[i] = from.template as<std::uint8_t>()[i];
      return;
    }
    if (step == 1 && from.type == Type::Bfloat16) return widen_dense(from.template as<bfloat16>(), count, to);
  }
  SLIMGRAD_UNROLL(1)
  for (Index i = 0; i < count; ++i) to[i] = from.get(i * step);
}

/// The loops for dense runs are `Address::set` with its choices made beforehand, which lets them vectorise.
template <std::floating_point T>
[[gnu::noinline]] void round_run(const T* __restrict from, int count, Address<T> to, Index step, Dither dither = {}) {
  if constexpr (std::same_as<T, float>) {
    if (step == 1 && to.type == Type::Byte && dither.on) {
      auto* __restrict const bytes = to.template as<std::uint8_t>();
      for (int i = 0; i < count; ++i) bytes[i] = to_byte(from[i], dither.noise(i));
      return;
    }
    if (step == 1 && to.type == Type::Bfloat16) {
      bfloat16* const narrow = to.template as<bfloat16>();
      int i = 0;
      for (; !dither.on && i + Simd<T>::width <= count; i += Simd<T>::width) Simd<T>::load(from + i).store(narrow + i);
      for (; !dither.on && i < count; ++i) narrow[i] = from[i];
      for (; i < count; ++i) narrow[i].bits = bfloat16::stochastic(from[i], dither.noise(i)).bits;
      return;
    }
  }
  SLIMGRAD_UNROLL(1)
  for (int i = 0; i < count; ++i) to.set(i * step, from[i], dither);
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_ISA
