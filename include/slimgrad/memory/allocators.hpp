#pragma once

// The allocator of each kind of memory, and what users may ask of them.

#include <cstddef>
#include <cstdlib>

#include "slimgrad/device/devices.hpp"
#include "slimgrad/memory/allocator.hpp"

namespace slimgrad {
namespace detail {

template <Device D>
Allocator& allocator() {
  // Never destroyed, because a static Tensor may outlive it.
  static auto* const instance = new Allocator(Backend<D>::memory());
  return *instance;
}

/// Host memory that the device can reach. It does not count toward any device's live bytes.
template <Device D>
Allocator& pinned_allocator() {
  static auto* const instance = new Allocator(Backend<D>::pinned_memory());
  return *instance;
}

/// It only counts what waits in files: its blocks are tokens that hold nothing.
inline Allocator& disk_allocator() {
  static auto* const instance =
      new Allocator({"the disk", no_limit, no_limit, [](std::size_t) { return std::malloc(1); },
                     [](void* token, std::size_t) noexcept { std::free(token); }});
  return *instance;
}

}  // namespace detail

/// The bytes that tensors hold now. Idle pool memory is not counted.
template <Device D = Cpu>
std::size_t live_bytes() {
  return detail::allocator<D>().live().total;
}

template <Device D = Cpu>
std::size_t live_bytes(Category category) {
  return detail::allocator<D>().live()[category];
}

/// The bytes that tensors have freed and that are kept for reuse.
template <Device D = Cpu>
std::size_t pooled_bytes() {
  return detail::allocator<D>().idle_bytes() + detail::Backend<D>::system_use().pooled;
}

/// The system's own figure, or 0 where it has none: the process's resident set, or all that is in use on the GPU.
template <Device D = Cpu>
std::size_t system_bytes() {
  return detail::Backend<D>::system_use().total;
}

/// Returns idle pool memory to the system, pinned memory included.
template <Device D = Cpu>
void trim() {
  detail::allocator<D>().trim();
  detail::pinned_allocator<D>().trim();
}

/// Work that would take `live_bytes` past `bytes` throws OutOfMemory before it starts. 0 lifts the limit.
template <Device D = Cpu>
void set_memory_limit(std::size_t bytes) {
  detail::allocator<D>().set_limit(bytes);
}

}  // namespace slimgrad
