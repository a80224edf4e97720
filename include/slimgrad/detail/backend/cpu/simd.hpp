#pragma once

// The only header that uses Eigen::internal.

// Otherwise nvcc turns Eigen's SIMD off, and the linker may give the whole program that slow copy.
#if defined(__CUDACC__) && !defined(EIGEN_NO_CUDA)
#ifdef EIGEN_WORLD_VERSION
#error "slimgrad: under nvcc, define EIGEN_NO_CUDA or include slimgrad before Eigen"
#endif
#define EIGEN_NO_CUDA
#endif

// g++ 12.2 warns about the undefined values that its own AVX-512 intrinsics use on purpose.
#if defined(__AVX512F__) && !defined(__clang__) && !defined(__CUDACC__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include <Eigen/Core>
#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include "slimgrad/detail/backend/lane.hpp"
#include "slimgrad/detail/platform/dispatch.hpp"

#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BF16__)
#define SLIMGRAD_BFLOAT16_DOTS
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
#define SLIMGRAD_NEON
#endif

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

namespace ei = Eigen::internal;

#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_registers = 16;
#endif

template <Element T>
struct PacketOf {
  using Type = typename ei::packet_traits<T>::type;
};

template <>
struct PacketOf<std::int64_t> {
  using Type = std::int64_t;
};

// Outside the template, where nvcc would drop the attribute.
using Words = std::uint32_t SLIMGRAD_VECTOR(sizeof(PacketOf<float>::Type));

/// The CPU's Lane. It also fixes the edge cases that Eigen's fast functions get wrong.
template <Element T>
struct Simd {
  using Packet = typename PacketOf<T>::Type;
  using Has = ei::packet_traits<T>;
  static constexpr int width = Real<T> ? Has::size : 1;

  struct Mask {
    Packet bits;

    SLIMGRAD_HOST_FN friend Mask operator&&(Mask a, Mask b) { return {ei::pand(a.bits, b.bits)}; }
    SLIMGRAD_HOST_FN friend Mask operator||(Mask a, Mask b) { return {ei::por(a.bits, b.bits)}; }
    SLIMGRAD_HOST_FN friend bool any_lane(Mask a) { return ei::predux_any(a.bits); }
    SLIMGRAD_HOST_FN friend Mask operator!(Mask a) { return {ei::pxor(a.bits, (Simd(0) == Simd(0)).bits)}; }
  };

  Packet packet;

  Simd() = default;

  template <Number N>
  SLIMGRAD_HOST_FN Simd(N value) : packet(ei::pset1<Packet>(static_cast<T>(value))) {}

  SLIMGRAD_HOST_FN static Simd of(Packet raw) {
    Simd result;
    result.packet = raw;
    return result;
  }

  SLIMGRAD_HOST_FN static Simd load(const T* from) { return of(ei::ploadu<Packet>(from)); }

  SLIMGRAD_HOST_FN static Simd load(const bfloat16* from)
    requires std::same_as<T, float>
  {
#if defined(EIGEN_VECTORIZE_AVX512)
    const __m512i words =
        _mm512_maskz_cvtepu16_epi32(0xFFFF, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
    return of(std::bit_cast<Packet>(std::bit_cast<Words>(words) << 16));
#elif defined(EIGEN_VECTORIZE_AVX2)
    const __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    return of(std::bit_cast<Packet>(std::bit_cast<Words>(words) << 16));
#elif defined(SLIMGRAD_NEON)
    return of(vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(reinterpret_cast<const std::uint16_t*>(from)), 16)));
#else
    T values[width];
    for (int i = 0; i < width; ++i) values[i] = from[i];
    return load(values);
#endif
  }

  SLIMGRAD_HOST_FN static Simd load(const std::int8_t* from)
    requires std::same_as<T, float>
  {
#if defined(EIGEN_VECTORIZE_AVX512)
    return of(_mm512_maskz_cvtepi32_ps(
        0xFFFF, _mm512_maskz_cvtepi8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)))));
#elif defined(EIGEN_VECTORIZE_AVX2)
    return of(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)))));
#elif defined(SLIMGRAD_NEON)
    std::int32_t four = 0;
    std::memcpy(&four, from, sizeof(four));
    return of(vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(four)))))));
#else
    T values[width];
    for (int i = 0; i < width; ++i) values[i] = from[i];
    return load(values);
#endif
  }

  /// The first `count` lanes, from 1 to `width`. The others are 0.
  template <Element U>
  SLIMGRAD_HOST_FN static Simd load_first(const U* from, Index count) {
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BW__) && defined(__AVX512VL__)
    if constexpr (single && std::same_as<U, float>) return of(_mm512_maskz_loadu_ps((1U << count) - 1, from));
    if constexpr (single && std::same_as<U, bfloat16>)
      return load(std::bit_cast<std::array<U, width>>(_mm256_maskz_loadu_epi16((1U << count) - 1, from)).data());
#endif
    U values[width] = {};
    for (Index i = 0; i < count; ++i) values[i] = from[i];
    return load(values);
  }

  template <Element U>
  SLIMGRAD_HOST_FN void store_first(U* to, Index count) const {
    std::array<U, width> values;
    store(values.data());
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BW__) && defined(__AVX512VL__)
    if constexpr (single && std::same_as<U, float>) return _mm512_mask_storeu_ps(to, (1U << count) - 1, packet);
    if constexpr (single && std::same_as<U, bfloat16>)
      return _mm256_mask_storeu_epi16(to, (1U << count) - 1, std::bit_cast<__m256i>(values));
#endif
    for (Index i = 0; i < count; ++i) to[i] = values[i];
  }

  /// The same as `store`, for numbers that are not subnormal.
  template <Real U>
  SLIMGRAD_HOST_FN void store_normal(U* to) const {
#ifdef SLIMGRAD_BFLOAT16_DOTS
    if constexpr (std::same_as<U, bfloat16>)
      return _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), std::bit_cast<__m256i>(_mm512_cvtneps_pbh(packet)));
#endif
    store(to);
  }

  SLIMGRAD_HOST_FN void store(T* to) const { ei::pstoreu(to, packet); }

  /// Rounds as bfloat16's constructor does.
  SLIMGRAD_HOST_FN void store(bfloat16* to) const
    requires std::same_as<T, float>
  {
#if defined(EIGEN_VECTORIZE_AVX2) || defined(SLIMGRAD_NEON)
    const auto word = std::bit_cast<Words>(packet);
    const Simd pushed = of(std::bit_cast<Packet>(word + 0x7FFFU + (word >> 16 & 1U)));
    const Simd kept = where(*this == *this, pushed, of(std::bit_cast<Packet>(word | 0x400000U)));
    const Words halves = std::bit_cast<Words>(kept.packet) >> 16;
#if defined(EIGEN_VECTORIZE_AVX512)
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_maskz_cvtepi32_epi16(0xFFFF, std::bit_cast<__m512i>(halves)));
#elif defined(SLIMGRAD_NEON)
    vst1_u16(reinterpret_cast<std::uint16_t*>(to), vmovn_u32(std::bit_cast<uint32x4_t>(halves)));
#else
    const auto both = std::bit_cast<__m256i>(halves);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
#endif
#else
    T values[width];
    store(values);
    for (int i = 0; i < width; ++i) to[i] = values[i];
#endif
  }

  [[nodiscard]] SLIMGRAD_HOST_FN T total() const { return ei::predux(packet); }

  /// Lane i of the result is the total of `rows[i]`, which it overwrites. It is faster than taking each by itself.
  SLIMGRAD_HOST_FN static Simd totals(Simd (&rows)[width]) {
#if defined(EIGEN_VECTORIZE_AVX512)
    if constexpr (single) {
      // Each round adds the neighbouring lanes of two rows, and puts the sums side by side.
      const __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
      const __m512i odd = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
      SLIMGRAD_UNROLL(16)
      for (int i = 0; i < width - 1; ++i) {
        const Packet a = rows[2 * i % width].packet;
        const Packet b = rows[(2 * i + 1) % width].packet;
        rows[i] = of(_mm512_permutex2var_ps(a, even, b)) + of(_mm512_permutex2var_ps(a, odd, b));
      }
      return rows[width - 2];
    }
#endif
    transpose(rows);
    for (int i = 1; i < width; ++i) rows[0] += rows[i];
    return rows[0];
  }

  /// Copies `width` rows of `width` elements to as many columns.
  template <Element From, Element To>
  SLIMGRAD_HOST_FN static void transpose_square(const From* from, Index from_pitch, To* to, Index to_pitch) {
    Simd square[width];
    SLIMGRAD_UNROLL(16)
    for (int i = 0; i < width; ++i) square[i] = load(from + i * from_pitch);
    transpose(square);
    SLIMGRAD_UNROLL(16)
    for (int i = 0; i < width; ++i) square[i].store(to + i * to_pitch);
  }

  SLIMGRAD_HOST_FN static void transpose(Simd (&rows)[width]) {
    if constexpr (width > 1) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"
      ei::PacketBlock<Packet, width> block;
#pragma GCC diagnostic pop
      for (int i = 0; i < width; ++i) block.packet[i] = rows[i].packet;
      ei::ptranspose(block);
      for (int i = 0; i < width; ++i) rows[i].packet = block.packet[i];
    }
  }

  SLIMGRAD_HOST_FN friend Simd operator+(Simd a, Simd b) { return of(ei::padd(a.packet, b.packet)); }
  SLIMGRAD_HOST_FN friend Simd operator-(Simd a, Simd b) { return of(ei::psub(a.packet, b.packet)); }
  SLIMGRAD_HOST_FN friend Simd operator*(Simd a, Simd b) { return of(ei::pmul(a.packet, b.packet)); }
  SLIMGRAD_HOST_FN friend Simd operator/(Simd a, Simd b) { return of(ei::pdiv(a.packet, b.packet)); }
  SLIMGRAD_HOST_FN friend Simd operator-(Simd a) { return of(ei::pnegate(a.packet)); }
  SLIMGRAD_HOST_FN friend Simd& operator+=(Simd& a, Simd b) { return a = a + b; }
  SLIMGRAD_HOST_FN friend Simd& operator-=(Simd& a, Simd b) { return a = a - b; }
  SLIMGRAD_HOST_FN friend Simd& operator*=(Simd& a, Simd b) { return a = a * b; }
  SLIMGRAD_HOST_FN friend Simd& operator/=(Simd& a, Simd b) { return a = a / b; }
  SLIMGRAD_HOST_FN friend Simd fma(Simd a, Simd b, Simd c) { return of(ei::pmadd(a.packet, b.packet, c.packet)); }

  SLIMGRAD_HOST_FN friend Mask operator==(Simd a, Simd b) { return {ei::pcmp_eq(a.packet, b.packet)}; }
  SLIMGRAD_HOST_FN friend Mask operator!=(Simd a, Simd b) { return !(a == b); }
  SLIMGRAD_HOST_FN friend Mask operator<(Simd a, Simd b) { return {ei::pcmp_lt(a.packet, b.packet)}; }
  SLIMGRAD_HOST_FN friend Mask operator<=(Simd a, Simd b) { return {ei::pcmp_le(a.packet, b.packet)}; }
  SLIMGRAD_HOST_FN friend Mask operator>(Simd a, Simd b) { return b < a; }
  SLIMGRAD_HOST_FN friend Mask operator>=(Simd a, Simd b) { return b <= a; }
  /// Every update asks this of every packet, and with AVX-512 a Mask would take it through a vector and back.
  SLIMGRAD_HOST_FN friend bool all_finite(Simd x) {
    const Simd zero = x - x;  // NOLINT(misc-redundant-expression): NaN unless it is finite
#if defined(EIGEN_VECTORIZE_AVX512)
    if constexpr (single) return _mm512_cmp_ps_mask(zero.packet, zero.packet, _CMP_UNORD_Q) == 0;
#endif
    return !any_lane(zero != Simd(0));
  }

  SLIMGRAD_HOST_FN friend Simd where(Mask mask, Simd a, Simd b) {
    return of(ei::pselect(mask.bits, a.packet, b.packet));
  }

  // As with std::min and std::max, a NaN in the first argument comes through.
  SLIMGRAD_HOST_FN friend Simd min(Simd a, Simd b) { return of(ei::pmin(a.packet, b.packet)); }
  SLIMGRAD_HOST_FN friend Simd max(Simd a, Simd b) { return of(ei::pmax(a.packet, b.packet)); }
  SLIMGRAD_HOST_FN friend Simd abs(Simd x) { return of(ei::pabs(x.packet)); }

  // Eigen 3.4 approximates square roots, so that sqrt(4) need not be 2, and that of a subnormal number is 0.
  SLIMGRAD_HOST_FN friend Simd sqrt(Simd x) {
#if defined(EIGEN_VECTORIZE_AVX512)
    if constexpr (single) return of(_mm512_maskz_sqrt_ps(0xFFFF, x.packet));
    if constexpr (std::same_as<T, double>) return of(_mm512_maskz_sqrt_pd(0xFF, x.packet));
#elif defined(EIGEN_VECTORIZE_AVX)
    if constexpr (single) return of(_mm256_sqrt_ps(x.packet));
#elif defined(EIGEN_VECTORIZE_SSE)
    if constexpr (single) return of(_mm_sqrt_ps(x.packet));
#endif
    if constexpr (Has::HasSqrt) return of(ei::psqrt(x.packet));
    return each(x, [](T v) { return std::sqrt(v); });
  }

  // Results near or below the smallest normal number are 0, which Eigen 3.4 never reaches.
  SLIMGRAD_HOST_FN friend Simd exp(Simd x) {
    if constexpr (single) return exp_single(x);
    if constexpr (Has::HasExp) return where(x < Simd(-708.396), Simd(0), of(ei::pexp(x.packet)));
    return each(x, [](T v) { return std::exp(v); });
  }

  // Eigen treats every subnormal number as the smallest normal one.
  SLIMGRAD_HOST_FN friend Simd log(Simd x) {
    if constexpr (Has::HasLog) {
      const Mask subnormal = x < Simd(std::numeric_limits<T>::min());
      const Simd shifted = of(ei::plog(where(subnormal, x * Simd(0x1p64), x).packet));
      return shifted - where(subnormal, Simd(44.3614195558365), Simd(0));
    }
    return each(x, [](T v) { return std::log(v); });
  }

  SLIMGRAD_HOST_FN friend Simd log1p(Simd x) {
    if constexpr (single && Has::HasLog1p) return of(ei::plog1p(x.packet));
    return each(x, [](T v) { return std::log1p(v); });
  }

  // Eigen 3.4's expm1 overflows too soon with AVX-512. That far up, the 1 makes no difference.
  SLIMGRAD_HOST_FN friend Simd expm1(Simd x) {
    if constexpr (single && Has::HasExpm1) return where(x > Simd(80), exp(x), of(ei::pexpm1(x.packet)));
    return each(x, [](T v) { return std::expm1(v); });
  }

  SLIMGRAD_HOST_FN friend Simd sin(Simd x) {
    if constexpr (single && Has::HasSin) return of(ei::psin(x.packet));
    return each(x, [](T v) { return std::sin(v); });
  }

  SLIMGRAD_HOST_FN friend Simd cos(Simd x) {
    if constexpr (single && Has::HasCos) return of(ei::pcos(x.packet));
    return each(x, [](T v) { return std::cos(v); });
  }

  SLIMGRAD_HOST_FN friend Simd tanh(Simd x) {
    if constexpr (single && Has::HasTanh) return saturated(x, 9, of(ei::ptanh(x.packet)));
    return each(x, [](T v) { return std::tanh(v); });
  }

  // Eigen keeps its erf in an unsupported module. This is formula 7.1.26 of Abramowitz and Stegun (error 1.5e-7),
  // and the Taylor series near 0, where the formula loses relative accuracy.
  SLIMGRAD_HOST_FN friend Simd erf(Simd x) {
    if constexpr (single) {
      const Simd square = x * x;
      const Simd t = Simd(1) / fma(abs(x), Simd(0.3275911), Simd(1));
      const Simd tail = polynomial(t, 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592);
      const Simd outer = Simd(1) - t * tail * exp(-square);
      const Simd series = polynomial(square, -1. / 1320, 1. / 216, -1. / 42, 1. / 10, -1. / 3, 1.);
      return where(square < Simd(0.25), x * series * Simd(1.1283791670955126), where(x < Simd(0), -outer, outer));
    }
    return each(x, [](T v) { return std::erf(v); });
  }

  SLIMGRAD_HOST_FN friend Simd pow(Simd base, Simd exponent) {
    T exponents[width];
    exponent.store(exponents);
    return each(base, [next = +exponents](T v) mutable { return std::pow(v, *next++); });
  }

 private:
  static constexpr bool single = std::same_as<T, float>;

  template <std::invocable<T> Function>
  static Simd each(Simd x, Function function) {
    T values[width];
    x.store(values);
    for (T& value : values) value = function(value);
    return load(values);
  }

  /// 2^(n - 1) * 2 e^r with |r| <= ln(2) / 2, in half the instructions of Eigen's; it bounds the speed of most
  /// activations. The clamp makes the power of two 0 at the low end, and the product overflow at the high end.
  SLIMGRAD_HOST_FN static Simd exp_single(Simd x)
    requires single
  {
    x = min(max(x, Simd(-87.5)), Simd(89));
    const Simd n = of(ei::pfloor(fma(x, Simd(std::numbers::log2e), Simd(0.5)).packet));
    constexpr double short_ln2 = 355.0 / 512;  // Its product with n is exact.
    const Simd r = fma(n, Simd(short_ln2 - std::numbers::ln2), fma(n, Simd(-short_ln2), x));
    const Simd square = r * r;
    // A least-squares fit of 2 e^r, with a relative error below 1e-8.
    const Simd high = fma(square, Simd(0.00275026291), fma(r, Simd(0.0167378953), Simd(0.0833390755)));
    const Simd curve = fma(square, high, fma(r, Simd(0.333330364), Simd(0.999999771)));
    // Adding 2^23 leaves the biased exponent in the lowest bits.
    const auto power = std::bit_cast<Packet>(std::bit_cast<Words>((n + Simd(0x1p23 + 126)).packet) << 23);
    return fma(square, curve, fma(r, Simd(2), Simd(2))) * of(power);
  }

  /// Highest power first.
  template <std::same_as<double>... Coefficients>
  SLIMGRAD_HOST_FN static Simd polynomial(Simd x, double highest, Coefficients... rest) {
    Simd sum(highest);
    ((sum = fma(sum, x, Simd(rest))), ...);
    return sum;
  }

  /// `inside` up to `limit`, exactly 1 or -1 beyond it, and NaN for NaN.
  SLIMGRAD_HOST_FN static Simd saturated(Simd x, T limit, Simd inside) {
    return where(abs(x) < Simd(limit), inside, max(min(x, Simd(1)), Simd(-1)));
  }
};

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
