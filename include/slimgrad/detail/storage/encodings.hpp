#pragma once

// The element types that can be read from a file or another buffer, under the names that safetensors and GGUF give
// them.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/core/formats.hpp"

namespace slimgrad::detail {

static_assert(std::endian::native == std::endian::little, "slimgrad: safetensors files are little-endian");

inline std::int64_t value_of(std::uint64_t whole) {
  return whole > INT64_MAX ? INT64_MAX : static_cast<std::int64_t>(whole);
}

template <Number N>
N value_of(N number) {
  return number;
}

struct Encoding {
  std::string_view name;
  std::size_t size;  // Of a block.
  bool is_real;
  /// Converts `count` elements, which lie `step` apart, to dense ones of an Element type.
  void (*decode)(const char* from, Index count, Index step, Type type, void* to);
  std::optional<Format> format = std::nullopt;  // If a weight can stay as it is.

  [[nodiscard]] Index block() const { return format ? info_of(*format).block : 1; }
  [[nodiscard]] std::size_t bytes(Index elements) const { return elements / block() * size; }
};

template <class Stored>
  requires std::is_trivially_copyable_v<Stored>
void decode(const char* from, Index count, Index step, Type type, void* to) {
  const auto run = [&]<Element T>(T) {
    for (Index i = 0; i < count; ++i) {
      Stored stored;
      std::memcpy(&stored, from + i * step * sizeof(Stored), sizeof(Stored));
      static_cast<T*>(to)[i] = converted<T>(value_of(stored));
    }
  };
  type == Type::Int64 ? run(std::int64_t{}) : with_real(type, run);
}

template <Format F>
void decode_blocks(const char* from, Index count, Index /*step*/, Type type, void* to) {
  for (Index first = 0; first < count; first += group_size) {
    const BlockGroup<F> group(from, first / group_size);
    float values[group_size];
    for (int i = 0; i < 16; ++i) values[i] = group(0, i);
    for (int i = 0; i < 16; ++i) values[16 + i] = group(1, i);
    decode<float>(reinterpret_cast<const char*>(values), group_size, 1, type,
                  static_cast<char*>(to) + bytes_of(type, first));
  }
}

template <Format F>
inline constexpr Encoding block_encoding{info_of(F).name, info_of(F).block_bytes, true, decode_blocks<F>, F};

/// Null for an encoding that cannot be read, such as the 8-bit floats.
template <OnDemand = OnDemand{}>
const Encoding* find_encoding(std::string_view name) {
  static constexpr Encoding encodings[] = {{"F32", 4, true, decode<float>, Format::F32},
                                           {"F64", 8, true, decode<double>},
                                           {"I64", 8, false, decode<std::int64_t>},
                                           {"F16", 2, true, decode<Half>, Format::F16},
                                           {"BF16", 2, true, decode<bfloat16>, Format::BF16},
                                           {"I32", 4, false, decode<std::int32_t>},
                                           {"I16", 2, false, decode<std::int16_t>},
                                           {"I8", 1, false, decode<std::int8_t>},
                                           {"U64", 8, false, decode<std::uint64_t>},
                                           {"U32", 4, false, decode<std::uint32_t>},
                                           {"U16", 2, false, decode<std::uint16_t>},
                                           {"U8", 1, false, decode<std::uint8_t>},
                                           {"BOOL", 1, false, decode<std::uint8_t>},
                                           block_encoding<Format::Q8_0>,
                                           block_encoding<Format::Q4_0>,
                                           block_encoding<Format::Q4_1>,
                                           block_encoding<Format::Q5_0>,
                                           block_encoding<Format::Q5_1>,
                                           block_encoding<Format::Q4_K>,
                                           block_encoding<Format::Q5_K>,
                                           block_encoding<Format::Q6_K>};
  for (const Encoding& encoding : encodings) {
    if (encoding.name == name) return &encoding;
  }
  return nullptr;
}

template <OnDemand = OnDemand{}>
const Encoding& encoding_of(Type type) {
  constexpr std::string_view names[] = {"F32", "F64", "I64", "BF16", "U8"};
  return *find_encoding(names[static_cast<int>(type)]);
}

/// The encoding of `format` if there is one, or else that of dense elements of `type`.
template <OnDemand = OnDemand{}>
const Encoding& encoding_of(Type type, std::optional<Format> format) {
  return format ? *find_encoding(info_of(*format).name) : encoding_of(type);
}

}  // namespace slimgrad::detail
