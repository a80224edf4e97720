#pragma once

// The formats in which weights are stored, and how each is decoded on any device.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/core/float16.hpp"

namespace slimgrad {

/// How a frozen weight is stored, under GGUF's names. A Q format holds blocks of small integers with their scales.
// NOLINTNEXTLINE(readability-identifier-naming): the names are GGUF's
enum class Format : std::uint8_t { F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K };

namespace detail {

struct FormatInfo {
  const char* name;
  Index block;        // Elements,
  Index block_bytes;  // and the bytes that they take.
  bool can_encode;
};

inline constexpr int format_count = 11;

SLIMGRAD_FN constexpr FormatInfo info_of(Format format) {
  constexpr FormatInfo table[format_count] = {
      {"F32", 1, 4, true},       {"F16", 1, 2, true},       {"BF16", 1, 2, true},     {"Q8_0", 32, 34, true},
      {"Q4_0", 32, 18, true},    {"Q4_1", 32, 20, false},   {"Q5_0", 32, 22, false},  {"Q5_1", 32, 24, false},
      {"Q4_K", 256, 144, false}, {"Q5_K", 256, 176, false}, {"Q6_K", 256, 210, false}};
  return table[static_cast<int>(format)];
}

/// `elements` must be whole blocks.
constexpr std::size_t bytes_of(Format format, Index elements) {
  return elements / info_of(format).block * info_of(format).block_bytes;
}

/// The Format that has the same bytes as dense elements of this type, if there is one.
constexpr std::optional<Format> format_of(Type type) {
  if (type == Type::Float) return Format::F32;
  return type == Type::Bfloat16 ? std::optional(Format::BF16) : std::nullopt;
}

/// Elements in a Format, counted from `offset`. It is false if there are none.
struct Coded {
  Format format = Format::F32;
  const void* data = nullptr;
  Index offset = 0;

  explicit operator bool() const { return data != nullptr; }
};

/// `count` runs of `length` elements. The runs start `pitch` apart, and their elements lie `step` apart.
struct Runs {
  Index count = 1;
  Index length = 0;
  Index pitch = 0;
  Index step = 1;  // It is 1 for a Q format.
};

/// Every Q format can be decoded in groups of this many elements.
inline constexpr int group_size = 32;

template <class Stored>
  requires std::is_trivially_copyable_v<Stored>
SLIMGRAD_FN Stored read_unaligned(const std::uint8_t* from) {
  Stored stored;
  memcpy(&stored, from, sizeof(stored));
  return stored;
}

/// One group of a Q format. An element is `scale * integer + shift`, where the product is exact in all but Q6_K, which
/// has no shift. So every device and compiler gives the same bits.
template <Format F>
class BlockGroup {
 public:
  SLIMGRAD_FN BlockGroup(const void* data, Index group) {
    constexpr FormatInfo info = info_of(F);
    constexpr Index per_block = info.block / group_size;
    const std::uint8_t* const block = static_cast<const std::uint8_t*>(data) + group / per_block * info.block_bytes;
    const auto g = static_cast<int>(group % per_block);
    const float d = value_of(read_unaligned<Half>(block + (F == Format::Q6_K ? 208 : 0)));
    scales_[0] = scales_[1] = d;
    if constexpr (F == Format::Q6_K) {
      low_ = block + (g / 4 * 64 + g % 2 * 32);
      high_ = block + (128 + g / 4 * 32);
      low_bit_ = g % 4 / 2 * 4;
      high_bit_ = g % 4 * 2;
      for (int half = 0; half < 2; ++half)
        scales_[half] *= static_cast<float>(static_cast<std::int8_t>(block[192 + 2 * g + half]));
    } else if constexpr (per_block > 1) {
      // Twelve bytes hold a scale and a minimum of six bits for each group.
      const std::uint8_t* const packed = block + 4;
      const int scale = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | packed[g - 4] >> 6 << 4;
      const int minimum = g < 4 ? packed[g + 4] & 63 : packed[g + 4] >> 4 | packed[g] >> 6 << 4;
      scales_[0] = scales_[1] = d * static_cast<float>(scale);
      shift_ = -(value_of(read_unaligned<Half>(block + 2)) * static_cast<float>(minimum));
      low_ = block + (info.block_bytes - 128 + g / 2 * Index{32});
      high_ = block + 16;
      low_bit_ = g % 2 * 4;
      high_bit_ = g;
    } else {
      low_ = block + (info.block_bytes - (F == Format::Q8_0 ? 32 : 16));
      if constexpr (has_shift) shift_ = value_of(read_unaligned<Half>(block + 2));
      if constexpr (F == Format::Q5_0 || F == Format::Q5_1) fifth_bits_ = read_unaligned<std::uint32_t>(low_ - 4);
    }
  }

  static constexpr bool has_shift = F == Format::Q4_1 || F == Format::Q5_1 || F == Format::Q4_K || F == Format::Q5_K;

  /// Element `16 * half + i`.
  SLIMGRAD_FN float operator()(int half, int i) const {
    const float scaled = scales_[half] * static_cast<float>(integer(half, i));
    return has_shift ? scaled + shift_ : scaled;
  }

  [[nodiscard]] SLIMGRAD_FN float scale(int half) const { return scales_[half]; }
  [[nodiscard]] SLIMGRAD_FN float shift() const { return shift_; }

  /// A loop over `i` vectorises.
  [[nodiscard]] SLIMGRAD_FN int integer(int half, int i) const {
    const int at = 16 * half + i;
    if constexpr (F == Format::Q8_0) {
      return static_cast<std::int8_t>(low_[at]);
    } else if constexpr (info_of(F).block == group_size) {
      const int value = (low_[i] >> 4 * half & 15) | static_cast<int>(fifth_bits_ >> at & 1U) << 4;
      return value - (F == Format::Q4_0 ? 8 : F == Format::Q5_0 ? 16 : 0);
    } else {
      constexpr int high_mask = F == Format::Q6_K ? 3 : F == Format::Q5_K ? 1 : 0;
      return ((low_[at] >> low_bit_ & 15) | (high_[at] >> high_bit_ & high_mask) << 4) - (F == Format::Q6_K ? 32 : 0);
    }
  }

 private:
  float scales_[2] = {};
  float shift_ = 0;
  const std::uint8_t* low_ = nullptr;
  const std::uint8_t* high_ = nullptr;
  int low_bit_ = 0;
  int high_bit_ = 0;
  std::uint32_t fifth_bits_ = 0;
};

template <Format F>
SLIMGRAD_FN float decode_element(const void* data, Index i) {
  const auto* const bytes = static_cast<const std::uint8_t*>(data);
  if constexpr (F == Format::F32) {
    return read_unaligned<float>(bytes + 4 * i);
  } else if constexpr (F == Format::F16) {
    return value_of(Half{read_unaligned<std::uint16_t>(bytes + 2 * i)});
  } else if constexpr (F == Format::BF16) {
    return read_unaligned<bfloat16>(bytes + 2 * i);
  } else {
    return BlockGroup<F>(data, i / group_size)(static_cast<int>(i / 16 % 2), static_cast<int>(i % 16));
  }
}

SLIMGRAD_FN float decode_element(Format format, const void* data, Index i) {
  switch (format) {
    case Format::F32:
      return decode_element<Format::F32>(data, i);
    case Format::F16:
      return decode_element<Format::F16>(data, i);
    case Format::BF16:
      return decode_element<Format::BF16>(data, i);
    case Format::Q8_0:
      return decode_element<Format::Q8_0>(data, i);
    case Format::Q4_0:
      return decode_element<Format::Q4_0>(data, i);
    case Format::Q4_1:
      return decode_element<Format::Q4_1>(data, i);
    case Format::Q5_0:
      return decode_element<Format::Q5_0>(data, i);
    case Format::Q5_1:
      return decode_element<Format::Q5_1>(data, i);
    case Format::Q4_K:
      return decode_element<Format::Q4_K>(data, i);
    case Format::Q5_K:
      return decode_element<Format::Q5_K>(data, i);
    case Format::Q6_K:
      break;
  }
  return decode_element<Format::Q6_K>(data, i);
}

}  // namespace detail

}  // namespace slimgrad
