#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "slimgrad/detail/core/attributes.hpp"
#include "slimgrad/detail/core/formats.hpp"

namespace slimgrad::detail {

/// Encodes one block of Q8_0 or Q4_0, with the bytes of ggml's reference code. Returns false if an element is not
/// finite, or so large that the scale is not.
inline bool quantize_block(Format format, const float (&values)[group_size], std::uint8_t* block) {
  std::int32_t top = 0;  // Sizes are ordered as their bits are, with NaN above all.
  for (const float value : values) top = std::max(top, std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF);
  const auto largest = std::bit_cast<float>(top);
  if (top >= 0x7F800000) return false;
  // Q4_0 gives the first element of the largest size the integer -8.
  const auto is_largest = [&](float value) { return std::abs(value) == largest; };
  const float scale =
      format == Format::Q8_0 ? largest / 127 : *std::find_if(values, values + group_size, is_largest) / -8;
  const Half stored = Half::nearest(scale);
  std::memcpy(block, &stored, sizeof(stored));

  const float inverse = std::abs(scale) < 0x1p-126F ? 0 : 1 / scale;
  float scaled[group_size];
  for (int i = 0; i < group_size; ++i) scaled[i] = values[i] * inverse;
  SLIMGRAD_KEEP_IN_MEMORY(scaled);  // A fused multiply-add would make the bytes depend on the processor.
  if (format == Format::Q8_0) {
    for (int i = 0; i < group_size; ++i) {
      const auto whole = static_cast<int>(scaled[i]);  // Ties go away from 0.
      block[2 + i] = static_cast<std::uint8_t>(whole + static_cast<int>(2 * (scaled[i] - static_cast<float>(whole))));
    }
  } else {
    const auto nibble = [&](int i) { return std::min(15, static_cast<int>(scaled[i] + 8.5F)); };
    for (int i = 0; i < group_size / 2; ++i) block[2 + i] = static_cast<std::uint8_t>(nibble(i) | nibble(i + 16) << 4);
  }
  return stored.is_finite();
}

/// Encodes whole blocks of a format that `can_encode`. Returns false if it cannot hold some element.
template <Real T>
bool encode(Format format, const T* from, Index count, std::uint8_t* to) {
  const auto put = [&]<Element Stored>(Index i, Stored stored) {
    std::memcpy(to + i * sizeof(stored), &stored, sizeof(stored));
  };
  for (Index i = 0; format == Format::F32 && i < count; ++i) put(i, static_cast<float>(from[i]));
  for (Index i = 0; format == Format::BF16 && i < count; ++i) put(i, bfloat16(static_cast<float>(from[i])));
  for (Index i = 0; format == Format::F16 && i < count; ++i) {
    const Half half = Half::nearest(static_cast<float>(from[i]));
    if (!half.is_finite() && std::isfinite(static_cast<float>(from[i]))) return false;
    std::memcpy(to + 2 * i, &half, sizeof(half));
  }
  for (Index first = 0; info_of(format).block > 1 && first < count; first += group_size) {
    float values[group_size];
    for (int i = 0; i < group_size; ++i) values[i] = static_cast<float>(from[first + i]);
    if (!quantize_block(format, values, to + bytes_of(format, first))) return false;
  }
  return true;
}

}  // namespace slimgrad::detail
