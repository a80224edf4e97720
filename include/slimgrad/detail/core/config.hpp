#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "slimgrad/detail/core/attributes.hpp"
#include "slimgrad/detail/core/bfloat16.hpp"
#include "slimgrad/detail/core/entry_points.hpp"

namespace slimgrad {

/// A length, a position or a count of elements.
using Index = std::int64_t;

/// The host's processor and memory, as the `D` of a Tensor.
struct Cpu {};

/// One NVIDIA GPU. Any file may name it, but code that computes on it must be compiled by nvcc.
struct Cuda {};

/// Where a tensor lives and is computed: `Cpu` or `Cuda`.
template <class D>
concept Device = std::same_as<D, Cpu> || std::same_as<D, Cuda>;

/// A type that can be differentiated.
template <class T>
concept Real = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, bfloat16>;

/// A type that a Tensor can hold.
template <class T>
concept Element = Real<T> || std::same_as<T, std::int64_t>;

namespace detail {

template <class T>
concept Number = std::integral<T> || std::floating_point<T> || std::same_as<T, bfloat16>;

/// The type in which kernels work on elements of type T.
template <class T>
using Computed = std::conditional_t<std::same_as<T, bfloat16>, float, T>;

/// A type that kernels work in.
template <class T>
concept Arithmetic = Element<T> && std::same_as<T, Computed<T>>;

/// How elements are stored, as a run-time value. Only optimizer state is ever a Byte, from 0 to 255.
enum class Type : std::uint8_t { Float, Double, Int64, Bfloat16, Byte };

template <Element T>
inline constexpr Type type_of = std::same_as<T, float>      ? Type::Float
                                : std::same_as<T, double>   ? Type::Double
                                : std::same_as<T, bfloat16> ? Type::Bfloat16
                                                            : Type::Int64;

struct TypeInfo {
  const char* name;
  Index bytes;
  Type computed;  // What kernels read it as.
};

SLIMGRAD_FN constexpr TypeInfo info_of(Type type) {
  switch (type) {
    case Type::Float:
      return {"float", 4, Type::Float};
    case Type::Double:
      return {"double", 8, Type::Double};
    case Type::Int64:
      return {"int64", 8, Type::Int64};
    case Type::Bfloat16:
      return {"bfloat16", 2, Type::Float};
    case Type::Byte:
      break;
  }
  return {"bytes", 1, Type::Float};
}

SLIMGRAD_FN constexpr Index size_of(Type type) { return info_of(type).bytes; }

/// The size in bytes of a buffer of this many elements.
constexpr std::size_t bytes_of(Type type, Index elements) { return elements * size_of(type); }

/// Whether kernels have to upcast it as they read, and round it as they write.
SLIMGRAD_FN constexpr bool is_low_precision(Type type) { return type >= Type::Bfloat16; }

constexpr Type computed(Type type) { return info_of(type).computed; }
constexpr std::string_view name_of(Type type) { return info_of(type).name; }

/// Calls `function(T{})` for the type T in which a Real `type` is computed.
template <std::invocable<float> Function>
decltype(auto) with_computed(Type type, Function&& function) {
  return type == Type::Double ? function(double{}) : function(float{});
}

/// Calls `function(T{})` for the Real type T that `type` stands for.
template <std::invocable<float> Function>
decltype(auto) with_real(Type type, Function&& function) {
  return type == Type::Bfloat16 ? function(bfloat16{}) : with_computed(type, function);
}

/// static_cast, but defined for every value: integers saturate, and NaN becomes 0.
template <Element To, Number From>
SLIMGRAD_FN To converted(From value) {
  if constexpr (std::integral<To> && !std::integral<From>) {
    if (!(value > -0x1p63 && value < 0x1p63)) return value < 0 ? INT64_MIN : value > 0 ? INT64_MAX : 0;
  }
  return static_cast<To>(value);
}

inline constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index multiple) { return ceil_div(value, multiple) * multiple; }

struct Range {
  Index begin = 0;
  Index end = 0;
};

/// One of `parts` nearly equal parts of `length`, cut at multiples of `unit`.
inline Range even_part(Index length, Index unit, int part, int parts) {
  const Index units = ceil_div(length, unit);
  return {std::min(length, units * part / parts * unit), std::min(length, units * (part + 1) / parts * unit)};
}

}  // namespace detail
}  // namespace slimgrad
