#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>

#if defined(__CUDACC__) && !defined(SLIMGRAD_CUDA)
#define SLIMGRAD_CUDA
#endif

/// Marks a function that kernels call: always inlined, and callable on every device.
#ifdef __CUDACC__
#define SLIMGRAD_FN __host__ __device__ __forceinline__
#else
#define SLIMGRAD_FN [[gnu::always_inline]] inline
#endif

/// The same, for one that only the CPU's kernels call.
#define SLIMGRAD_HOST_FN [[gnu::always_inline]] inline

#define SLIMGRAD_PRAGMA(text) _Pragma(#text)

/// Unrolls the loop that follows, so that the arrays that it indexes can live in registers.
#ifdef __CUDA_ARCH__
#define SLIMGRAD_UNROLL(most) SLIMGRAD_PRAGMA(unroll)
#elif defined(__CUDACC__)  // nvcc passes the host compiler's pragma on, but warns that it does not know it.
#define SLIMGRAD_UNROLL(most) \
  SLIMGRAD_PRAGMA(nv_diag_suppress 1675) SLIMGRAD_PRAGMA(GCC unroll most) SLIMGRAD_PRAGMA(nv_diag_default 1675)
#else
#define SLIMGRAD_UNROLL(most) SLIMGRAD_PRAGMA(GCC unroll most)
#endif

#ifdef __CUDA_ARCH__
#define SLIMGRAD_KEEP_ROLLED SLIMGRAD_PRAGMA(unroll 1)
#else
#define SLIMGRAD_KEEP_ROLLED
#endif

namespace slimgrad {

using Index = std::int64_t;

/// A type that can be differentiated.
template <class T>
concept Real = std::same_as<T, float> || std::same_as<T, double>;

/// A type that a Tensor can hold.
template <class T>
concept Element = Real<T> || std::same_as<T, std::int64_t>;

namespace detail {

template <class T>
concept Number = std::integral<T> || std::floating_point<T>;

/// An Element type as a run-time value, since one graph may hold several.
enum class Type : std::uint8_t { Float, Double, Int64 };

template <Element T>
inline constexpr Type type_of = std::same_as<T, float>    ? Type::Float
                                : std::same_as<T, double> ? Type::Double
                                                          : Type::Int64;

constexpr Index size_of(Type type) { return type == Type::Float ? 4 : 8; }

constexpr std::string_view name_of(Type type) {
  if (type == Type::Int64) return "int64";
  return type == Type::Float ? "float" : "double";
}

/// Calls `function(T{})` for the Real type T that `type` stands for.
template <std::invocable<float> Function>
decltype(auto) with_real(Type type, Function&& function) {
  return type == Type::Float ? function(float{}) : function(double{});
}

/// static_cast, but defined for every value: integers saturate, and NaN becomes 0.
template <Element To, Number From>
SLIMGRAD_FN To converted(From value) {
  if constexpr (std::integral<To> && std::floating_point<From>) {
    if (!(value > -0x1p63 && value < 0x1p63)) return value < 0 ? INT64_MIN : value > 0 ? INT64_MAX : 0;
  }
  return static_cast<To>(value);
}

inline constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index multiple) { return ceil_div(value, multiple) * multiple; }

}  // namespace detail
}  // namespace slimgrad
