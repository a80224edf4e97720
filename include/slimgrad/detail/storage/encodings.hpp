#pragma once

// The element types that can be read from a file or another buffer, under safetensors' names.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "slimgrad/detail/core/config.hpp"

namespace slimgrad::detail {

static_assert(std::endian::native == std::endian::little, "slimgrad: safetensors files are little-endian");

struct Half {
  std::uint16_t bits;
};

inline float value_of(Half half) {
  const std::uint32_t sign = std::uint32_t{half.bits & 0x8000U} << 16;
  const std::uint32_t rest = std::uint32_t{half.bits & 0x7FFFU} << 13;
  const std::uint32_t exponent = rest >> 23;
  // A subnormal is converted through an integer, so that it survives in a program that flushes subnormals to zero.
  const auto small = std::bit_cast<std::uint32_t>(static_cast<float>(rest >> 13) * 0x1p-24F);
  return std::bit_cast<float>(sign | (exponent == 0 ? small : rest + ((exponent == 31 ? 224U : 112U) << 23)));
}

inline std::int64_t value_of(std::uint64_t whole) {
  return whole > INT64_MAX ? INT64_MAX : static_cast<std::int64_t>(whole);
}

template <Number N>
N value_of(N number) {
  return number;
}

struct Encoding {
  std::string_view name;
  std::size_t size;
  bool is_real;
  /// Converts `count` elements, which lie `step` apart, to dense ones of an Element type.
  void (*decode)(const char* from, Index count, Index step, Type type, void* to);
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

/// Null for an encoding that cannot be read, such as the 8-bit floats.
template <OnDemand = OnDemand{}>
const Encoding* find_encoding(std::string_view name) {
  static constexpr Encoding encodings[] = {
      {"F32", 4, true, decode<float>},          {"F64", 8, true, decode<double>},
      {"I64", 8, false, decode<std::int64_t>},  {"F16", 2, true, decode<Half>},
      {"BF16", 2, true, decode<bfloat16>},      {"I32", 4, false, decode<std::int32_t>},
      {"I16", 2, false, decode<std::int16_t>},  {"I8", 1, false, decode<std::int8_t>},
      {"U64", 8, false, decode<std::uint64_t>}, {"U32", 4, false, decode<std::uint32_t>},
      {"U16", 2, false, decode<std::uint16_t>}, {"U8", 1, false, decode<std::uint8_t>},
      {"BOOL", 1, false, decode<std::uint8_t>}};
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

}  // namespace slimgrad::detail
