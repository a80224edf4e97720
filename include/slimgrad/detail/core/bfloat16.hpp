#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <limits>

#include "slimgrad/detail/core/attributes.hpp"

namespace slimgrad {

/// The upper half of a float: its range, with 8 bits of precision. It only stores; arithmetic on it gives a float.
struct bfloat16 {  // NOLINT(readability-identifier-naming): it stands beside float and double
  std::uint16_t bits;

  bfloat16() = default;

  /// Rounds to the nearest, and a tie to the even one.
  template <class N>
    requires std::integral<N> || std::floating_point<N>
  SLIMGRAD_FN bfloat16(N number) {
    const std::uint32_t word = word_of(static_cast<float>(number));
    bits = cut(word, 0x7FFF + (word >> 16 & 1U));
  }

  SLIMGRAD_FN static constexpr bfloat16 from_bits(std::uint16_t pattern) {
    bfloat16 result{};
    result.bits = pattern;
    return result;
  }

  /// Stochastic rounding: with uniformly random `noise`, the expected value of the result is `value`.
  SLIMGRAD_FN static bfloat16 stochastic(float value, std::uint16_t noise) {
    // The largest finite numbers get no noise, which could make them infinite.
    const std::uint32_t word = word_of(value);
    return from_bits(cut(word, static_cast<std::int32_t>(word & 0x7FFFFFFFU) >= 0x7F7F0000 ? 0 : noise));
  }

  SLIMGRAD_FN operator float() const {
    const std::uint32_t word = std::uint32_t{bits} << 16;
    float value = 0;
    memcpy(&value, &word, sizeof(value));
    return value;
  }

  SLIMGRAD_FN bfloat16& operator+=(float other) { return *this = *this + other; }
  SLIMGRAD_FN bfloat16& operator-=(float other) { return *this = *this - other; }
  SLIMGRAD_FN bfloat16& operator*=(float other) { return *this = *this * other; }
  SLIMGRAD_FN bfloat16& operator/=(float other) { return *this = *this / other; }

 private:
  SLIMGRAD_FN static std::uint32_t word_of(float value) {
    std::uint32_t word = 0;
    memcpy(&word, &value, sizeof(word));
    return word;
  }

  /// Adds `push` and keeps the upper half. The addition could turn a NaN into a number, so a NaN is only made quiet.
  SLIMGRAD_FN static std::uint16_t cut(std::uint32_t word, std::uint32_t push) {
    const bool is_nan = static_cast<std::int32_t>(word & 0x7FFFFFFFU) > 0x7F800000;
    return static_cast<std::uint16_t>((is_nan ? word | 0x400000U : word + push) >> 16);
  }
};

}  // namespace slimgrad

// NOLINTBEGIN(readability-identifier-naming): the names are the standard's
template <>
struct std::numeric_limits<slimgrad::bfloat16> : std::numeric_limits<float> {
  static constexpr bool is_iec559 = false;
  static constexpr int digits = 8;
  static constexpr int digits10 = 2;
  static constexpr int max_digits10 = 4;

  static constexpr slimgrad::bfloat16 min() noexcept { return slimgrad::bfloat16::from_bits(0x0080); }
  static constexpr slimgrad::bfloat16 max() noexcept { return slimgrad::bfloat16::from_bits(0x7F7F); }
  static constexpr slimgrad::bfloat16 lowest() noexcept { return slimgrad::bfloat16::from_bits(0xFF7F); }
  static constexpr slimgrad::bfloat16 epsilon() noexcept { return slimgrad::bfloat16::from_bits(0x3C00); }
  static constexpr slimgrad::bfloat16 denorm_min() noexcept { return slimgrad::bfloat16::from_bits(0x0001); }
  static constexpr slimgrad::bfloat16 infinity() noexcept { return slimgrad::bfloat16::from_bits(0x7F80); }
  static constexpr slimgrad::bfloat16 quiet_NaN() noexcept { return slimgrad::bfloat16::from_bits(0x7FC0); }
};
// NOLINTEND(readability-identifier-naming)
