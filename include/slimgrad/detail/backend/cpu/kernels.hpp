#pragma once

#include "slimgrad/detail/backend/cpu/attention_chunk.hpp"
#include "slimgrad/detail/backend/cpu/attention_step.hpp"
#include "slimgrad/detail/backend/cpu/depthwise.hpp"
#include "slimgrad/detail/backend/cpu/gemm.hpp"
#include "slimgrad/detail/backend/cpu/indexing.hpp"
#include "slimgrad/detail/backend/cpu/map_driver.hpp"
#include "slimgrad/detail/backend/cpu/max_pool.hpp"
#include "slimgrad/detail/backend/cpu/winograd.hpp"

namespace slimgrad::detail::cpu {

/// The primitives that are compiled for each instruction set, apart from the loops of `map`.
enum class Primitive : std::uint8_t {
  Map,
  Gemm,
  Depthwise,
  DepthwiseWeight,
  Gather,
  Scatter,
  Argmax,
  Convert,
  Decode,
  Attend,
  AttendChunk,
  Winograd,
  MaxPool,
  RouteToMaxima
};

template <Primitive Which, Element... Types>
struct PrimitiveKey {};

inline namespace SLIMGRAD_BUILD {

template <auto Function>
inline constexpr auto pointer_to = Function;

/// The fastest build of a primitive for those types. `Own` is this file's build of it.
template <Primitive Which, auto Own, Element... Types>
auto fastest_primitive() {
  return fastest<PrimitiveKey<Which, Types...>, &pointer_to<Own>>();
}

}  // namespace SLIMGRAD_BUILD

}  // namespace slimgrad::detail::cpu
