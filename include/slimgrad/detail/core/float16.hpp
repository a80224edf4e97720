#pragma once

#include <cstdint>
#include <cstring>

#include "slimgrad/detail/core/attributes.hpp"

namespace slimgrad::detail {

/// IEEE binary16. It is only ever stored: in files, as a Format, and as the scale of a block.
struct Half {
  std::uint16_t bits;

  /// Rounds to the nearest, and a tie to the even one.
  static Half nearest(float value) {
    std::uint32_t word = 0;
    memcpy(&word, &value, sizeof(word));
    const std::uint32_t sign = word >> 16 & 0x8000U;
    word &= 0x7FFFFFFFU;
    if (word >= 0x47800000U) return {static_cast<std::uint16_t>(sign | (word > 0x7F800000U ? 0x7E00U : 0x7C00U))};
    if (word >= 0x38800000U)
      return {static_cast<std::uint16_t>(sign | (word - 0x38000000U + 0xFFFU + (word >> 13 & 1U)) >> 13)};
    // The spacing of floats above a half is that of subnormal Halfs, so the addition does the rounding.
    const float shifted = (sign != 0 ? -value : value) + 0.5F;
    memcpy(&word, &shifted, sizeof(word));
    return {static_cast<std::uint16_t>(sign | (word - 0x3F000000U))};
  }

  [[nodiscard]] bool is_finite() const { return (bits & 0x7C00U) != 0x7C00U; }
};

SLIMGRAD_FN float value_of(Half half) {
  const std::uint32_t rest = std::uint32_t{half.bits & 0x7FFFU} << 13;
  const std::uint32_t exponent = rest >> 23;
  // A subnormal is converted through an integer, so that it survives in a program that flushes subnormals to zero.
  float value = static_cast<float>(static_cast<std::int32_t>(rest >> 13)) * 0x1p-24F;
  std::uint32_t word = 0;
  memcpy(&word, &value, sizeof(word));
  // Masks in the place of branches, so that loops vectorise.
  const std::uint32_t is_small = 0 - ((exponent - 1) >> 31);
  const std::uint32_t is_top = 0 - ((exponent + 1) >> 5);
  word = (word & is_small) | ((rest + (112U << 23) + (112U << 23 & is_top)) & ~is_small);
  word |= std::uint32_t{half.bits & 0x8000U} << 16;
  memcpy(&value, &word, sizeof(value));
  return value;
}

}  // namespace slimgrad::detail
