#pragma once

// The instructions that multiply pairs of bfloat16s and add them up in float, and whether the processor has them.

#include <algorithm>
#include <bit>
#include <concepts>

#include "slimgrad/detail/backend/cpu/simd.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

#ifdef SLIMGRAD_BFLOAT16_DOTS
inline constexpr bool has_bfloat16_dots = true;
#else
inline constexpr bool has_bfloat16_dots = false;
#endif

/// Whether `dot_pairs` is an instruction that this processor has, and may be used. On Arm that is known only at run
/// time.
#ifdef SLIMGRAD_NEON
inline bool can_dot_pairs() {
  static const bool can = std::min(processor_isa(), isa_limit()) >= Isa::NeonBf16;
  return can;
}
inline constexpr bool may_dot_pairs = true;
#else
constexpr bool can_dot_pairs() { return has_bfloat16_dots; }
inline constexpr bool may_dot_pairs = has_bfloat16_dots;
#endif

#ifdef SLIMGRAD_BFLOAT16_DOTS
/// Rounds both to bfloat16, and puts each lane's two in the space of one float. Subnormal numbers may become 0.
template <std::same_as<Simd<float>> V>
SLIMGRAD_HOST_FN V as_pairs(V low, V high) {
  const __m512i order = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22, 6, 21,
                                         5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  const auto halves = std::bit_cast<__m512i>(_mm512_cvtne2ps_pbh(high.packet, low.packet));
  return V::of(std::bit_cast<__m512>(_mm512_permutexvar_epi16(order, halves)));
}
#endif

/// Each lane of `a` and of `b` holds two bfloat16s, and both of their products are added to that of `sum`.
/// On x86-64 without the instruction it is spelled out, so that the code around it can be tested there.
template <std::same_as<Simd<float>> V>
SLIMGRAD_HOST_FN V dot_pairs(V a, V b, V sum) {
#ifdef SLIMGRAD_BFLOAT16_DOTS
  return V::of(_mm512_dpbf16_ps(sum.packet, std::bit_cast<__m512bh>(a.packet), std::bit_cast<__m512bh>(b.packet)));
#elif defined(SLIMGRAD_NEON)
  SLIMGRAD_BFDOT(sum.packet, a.packet, b.packet);
  return sum;
#else
  for (const int shift : {0, 16}) {
    const Words left = std::bit_cast<Words>(a.packet) << shift & 0xFFFF0000U;
    const Words right = std::bit_cast<Words>(b.packet) << shift & 0xFFFF0000U;
    sum = fma(V::of(std::bit_cast<typename V::Packet>(left)), V::of(std::bit_cast<typename V::Packet>(right)), sum);
  }
  return sum;
#endif
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
