#pragma once

#include <bit>
#include <cstdint>

#include "slimgrad/detail/core/config.hpp"

namespace slimgrad::detail::cuda {

inline constexpr Index max_int32 = (Index{1} << 31) - 1;

/// A GPU takes about a hundred instructions to divide 64-bit numbers. For smaller ones this takes three, by multiplying
/// with a reciprocal (Granlund and Montgomery, 1994).
struct Divisor {
  Index value = 1;
  std::uint32_t multiplier = 1;
  int shift = 0;

  Divisor() = default;

  explicit Divisor(Index divisor) : value(divisor) {
    if (value < 1 || value > max_int32) return;
    shift = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value - 1)));
    multiplier = static_cast<std::uint32_t>((((Index{1} << shift) - value) << 32) / value + 1);
  }

  /// Neither number may be above `max_int32`.
  [[nodiscard]] SLIMGRAD_FN std::uint32_t divide_int32(std::uint32_t n) const {
    return (static_cast<std::uint32_t>(std::uint64_t{n} * multiplier >> 32) + n) >> shift;
  }

  /// `n` may not be negative.
  [[nodiscard]] SLIMGRAD_FN Index divide(Index n) const {
    return (n | value) <= max_int32 ? Index{divide_int32(static_cast<std::uint32_t>(n))} : n / value;
  }
};

}  // namespace slimgrad::detail::cuda
