#pragma once

// Statistics and limits of each device's tensor memory.

#include <cstddef>

#include "slimgrad/detail/backend/allocators.hpp"

namespace slimgrad {

/// The bytes that tensors hold now. Idle pool memory is not counted.
template <Device D = Cpu>
std::size_t live_bytes() {
  return detail::allocator<D>().live().total;
}

/// The bytes that one category, such as gradients or activations, holds now.
template <Device D = Cpu>
std::size_t live_bytes(Category category) {
  return detail::allocator<D>().live()[category];
}

/// The bytes that tensors have freed and that are kept for reuse.
template <Device D = Cpu>
std::size_t pooled_bytes() {
  return detail::allocator<D>().idle_bytes() + detail::Backend<D>::system_use().pooled;
}

/// The bytes in use as the system reports them: the process's resident set, or all that is in use on the GPU. It is 0
/// where the system does not say.
template <Device D = Cpu>
std::size_t system_bytes() {
  return detail::Backend<D>::system_use().total;
}

/// How many more bytes tensors could take now, by what the system, a container and the memory limit leave.
template <Device D = Cpu>
std::size_t available_bytes() {
  return detail::allocator<D>().available();
}

/// Returns idle memory to the system: the pool's, pinned memory, and what the C library's heap has free.
template <Device D = Cpu>
void trim() {
  detail::allocator<D>().trim();
  detail::pinned_allocator<D>().trim();
  detail::cpu::trim_heap();
}

/// Limits `live_bytes`: work that would exceed `bytes` throws OutOfMemory before it starts. 0 lifts the limit.
template <Device D = Cpu>
void set_memory_limit(std::size_t bytes) {
  detail::allocator<D>().set_limit(bytes);
}

}  // namespace slimgrad
