#pragma once

// A few rows times a matrix in Q8_0 or Q4_0, as in generating text. Blocks are decoded in registers and never stored.
// The sums have the bits that `multiply_by_dots` gives on the decoded matrix.

#include <algorithm>
#include <cstdint>

#include "slimgrad/detail/backend/cpu/gemm_methods.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// scale * integers, rounded to S. The product has at most 19 bits, so adding and taking away 2^16 times as much
/// rounds it to bfloat16's 8, with ties to even.
template <Real S>
SLIMGRAD_HOST_FN Simd<float> scaled_as(Simd<float> scale, Simd<float> integers) {
  const Simd<float> exact = scale * integers;
  if constexpr (std::same_as<S, float>) return exact;
  return fma(exact, Simd<float>(-0x1p16), fma(exact, Simd<float>(0x1p16), exact));
}

/// Every Half's value. Looking a scale up leaves the vector units to the block's integers.
[[gnu::noinline]] inline const float* half_values() {
  static float values[1 << 16];
  [[maybe_unused]] static const bool is_filled = [] {
    for (int bits = 0; bits < 1 << 16; ++bits) values[bits] = value_of(Half{static_cast<std::uint16_t>(bits)});
    return true;
  }();
  return values;
}

inline constexpr int block_packets = group_size / Simd<float>::width;

template <Format F, Real S>
SLIMGRAD_HOST_FN void decode_block(const std::uint8_t* block, const float* halves,
                                   Simd<float> (&values)[block_packets]) {
  using V = Simd<float>;
  const V scale(halves[read_unaligned<std::uint16_t>(block)]);
#ifdef EIGEN_VECTORIZE_AVX512
  if constexpr (F == Format::Q4_0) {
    // A permutation looks at the lowest four bits of each index.
    const V table = scaled_as<S>(scale, V::of(_mm512_setr_ps(-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7)));
    const __m512i bytes =
        _mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(block + 2)));
    values[0] = V::of(_mm512_maskz_permutexvar_ps(0xFFFF, bytes, table.packet));
    values[1] = V::of(_mm512_maskz_permutexvar_ps(0xFFFF, _mm512_maskz_srli_epi32(0xFFFF, bytes, 4), table.packet));
    return;
  }
#elif defined(EIGEN_VECTORIZE_AVX2)
  if constexpr (F == Format::Q4_0) {
    for (int i = 0; i < 2; ++i) {
      const auto bytes = std::bit_cast<Words>(
          _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(block + 2 + Index{i} * V::width))));
      const auto centred = [](Words nibbles) { return V::of(_mm256_cvtepi32_ps(std::bit_cast<__m256i>(nibbles - 8))); };
      values[i] = scaled_as<S>(scale, centred(bytes & 15));
      values[2 + i] = scaled_as<S>(scale, centred(bytes >> 4));
    }
    return;
  }
#elif defined(SLIMGRAD_NEON)
  const auto widen = [&](int8x16_t bytes, V* to) {
    const int16x8_t halves_of[] = {vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)};
    for (const int16x8_t half : halves_of) {
      *to++ = scaled_as<S>(scale, V::of(vcvtq_f32_s32(vmovl_s16(vget_low_s16(half)))));
      *to++ = scaled_as<S>(scale, V::of(vcvtq_f32_s32(vmovl_high_s16(half))));
    }
  };
  const uint8x16_t first = vld1q_u8(block + 2);
  const auto centred = [](uint8x16_t nibbles) { return vsubq_s8(vreinterpretq_s8_u8(nibbles), vdupq_n_s8(8)); };
  widen(F == Format::Q4_0 ? centred(vandq_u8(first, vdupq_n_u8(15))) : vreinterpretq_s8_u8(first), values);
  widen(F == Format::Q4_0 ? centred(vshrq_n_u8(first, 4)) : vreinterpretq_s8_u8(vld1q_u8(block + 18)), values + 4);
  return;
#endif
  using Nibbles = std::int8_t SLIMGRAD_VECTOR(16);
  const auto* integers = reinterpret_cast<const std::int8_t*>(block + 2);
  Nibbles unpacked[2];
  if constexpr (F == Format::Q4_0) {
    memcpy(unpacked, integers, 16);
    unpacked[1] = (unpacked[0] >> 4 & 15) - 8;
    unpacked[0] = (unpacked[0] & 15) - 8;
    integers = reinterpret_cast<const std::int8_t*>(unpacked);
  }
  SLIMGRAD_UNROLL(8)
  for (int i = 0; i < block_packets; ++i) values[i] = scaled_as<S>(scale, V::load(integers + i * V::width));
}

/// The dot products of one dense row with `Count` rows of blocks that start `pitch` bytes apart.
template <Format F, Real S, int Count>
SLIMGRAD_HOST_FN void dot_blocks(Index depth, const S* row, const std::uint8_t* blocks, Index pitch,
                                 const float* halves, float* results) {
  using V = Simd<float>;
  constexpr Index bytes = info_of(F).block_bytes;
  V sums[Count][2];
  SLIMGRAD_UNROLL(4)
  for (int j = 0; j < Count; ++j) sums[j][0] = sums[j][1] = V(0);
  const std::uint8_t* ahead = blocks + Count * pitch + prefetch_distance;
  for (Index l = 0; l < depth; l += group_size, blocks += bytes, ahead += Count * bytes) {
    SLIMGRAD_UNROLL(4)
    for (int at = 0; at < Count * bytes; at += 64) SLIMGRAD_PREFETCH(ahead + at);
    SLIMGRAD_UNROLL(4)
    for (int j = 0; j < Count; ++j) {
      V values[block_packets];
      decode_block<F, S>(blocks + j * pitch, halves, values);
      SLIMGRAD_UNROLL(8)
      for (int i = 0; i < block_packets; ++i)
        sums[j][i % 2] = fma(V::load(row + l + i * V::width), values[i], sums[j][i % 2]);
      SLIMGRAD_KEEP_ORDER();
    }
  }
  SLIMGRAD_UNROLL(4)
  for (int j = 0; j < Count; ++j) results[j] = (sums[j][0] + sums[j][1]).total();
}

template <Format F, Real S>
void multiply_by_blocks_of(const Gemm<S>& whole) {
  const float* const halves = half_values();
  for (Index l = 0; l < whole.depth; l += dots_depth) {
    const Gemm<S> p = whole.terms(l, std::min(whole.depth, l + dots_depth));
    const auto* const start = static_cast<const std::uint8_t*>(p.coded.data) + bytes_of(F, p.coded.offset);
    const auto pitch = static_cast<Index>(bytes_of(F, p.b.column_stride));
    finish_dots(p, [&]<int Count>(Index i, Index j, float* sums) {
      dot_blocks<F, S, Count>(p.depth, &p.a(i, 0), start + j * pitch, pitch, halves, sums);
    });
  }
}

/// Does what `multiply_by_dots` would, or returns false if `b` is not whole blocks of one of the two formats.
template <Real S>
bool multiply_by_block_dots(const Gemm<S>& p) {
  if constexpr (!std::same_as<S, double> && block_packets > 1) {
    if (p.coded_is_left || (p.coded.offset | p.depth | p.b.column_stride) % group_size != 0) return false;
    if (p.coded.format == Format::Q8_0) return multiply_by_blocks_of<Format::Q8_0, S>(p), true;
    if (p.coded.format == Format::Q4_0) return multiply_by_blocks_of<Format::Q4_0, S>(p), true;
  }
  return false;
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
