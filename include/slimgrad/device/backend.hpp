#pragma once

#include <concepts>
#include <cstddef>
#include <string_view>

namespace slimgrad {

/// The host's processor and memory, as the `D` of a Tensor.
struct Cpu {};

/// One NVIDIA GPU. Any file may name it, but code that computes on it must be compiled by nvcc.
struct Cuda {};

template <class D>
concept Device = std::same_as<D, Cpu> || std::same_as<D, Cuda>;

namespace detail {

/// What a device provides. Every op is written over these primitives, whose contracts are in cpu.hpp.
template <Device D>
struct Backend;

/// What the system says of a device's memory.
struct SystemUse {
  std::size_t total = 0;
  std::size_t pooled = 0;  // In a pool of the device's own.
};

struct Salvage {
  std::size_t moved = 0;
  std::size_t left = 0;  // The size that the idle block has afterwards.
};

/// One kind of memory.
struct RawMemory {
  std::string_view name;
  std::size_t capacity;
  std::size_t pooled_from;               // Freed blocks of at least this size are worth keeping.
  void* (*allocate)(std::size_t bytes);  // Null when there is no room.
  void (*release)(void* data, std::size_t bytes) noexcept;
  void (*trim)() = nullptr;  // Empties the pool of its own, if it has one.
  /// Lets the system take back the first `front` bytes of a block, if it can do that.
  void (*discard)(void* data, std::size_t bytes, std::size_t front) noexcept = nullptr;
  /// Moves up to `wanted` bytes of pages from the end of an idle block to `to`, in a new block, if it can do that.
  Salvage (*salvage)(void* data, std::size_t bytes, void* to, std::size_t wanted) noexcept = nullptr;
  /// Frees the end of an idle block, to leave at most `most` bytes. It returns what is left, or 0 and does nothing.
  std::size_t (*shorten)(void* data, std::size_t bytes, std::size_t most) noexcept = nullptr;
};

}  // namespace detail
}  // namespace slimgrad
