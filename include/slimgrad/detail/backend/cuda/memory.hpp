#pragma once

// Device memory, and the copies between the device and the host.

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "slimgrad/detail/backend/backend.hpp"
#include "slimgrad/detail/backend/cuda/pinned.hpp"

namespace slimgrad::detail::cuda {

inline void trim() {
  // The pool can give back only what the host has seen freed.
  wait_for(context().stream);
  const ContextLock gpu;
  check(cudaMemPoolTrimTo(gpu->pool, 0), "trim its memory pool");
}

/// The idle bytes of the pool, which are this process's to use.
inline std::size_t pooled_bytes() {
  const Context& gpu = context();
  const DeviceScope scope(gpu.device);
  std::uint64_t reserved = 0;
  std::uint64_t used = 0;
  check(cudaMemPoolGetAttribute(gpu.pool, cudaMemPoolAttrReservedMemCurrent, &reserved), "ask about its memory");
  check(cudaMemPoolGetAttribute(gpu.pool, cudaMemPoolAttrUsedMemCurrent, &used), "ask about its memory");
  return reserved - std::min(reserved, used);
}

inline SystemUse system_use() {
  const DeviceScope scope(context().device);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "ask about its memory");
  return {total - free, pooled_bytes()};
}

inline void* allocate(std::size_t bytes) {
  const ContextLock gpu;
  void* data = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&data, std::max<std::size_t>(bytes, 1), gpu->pool, gpu->stream);
  return allocated(status, data);
}

// It reports no failure: by then the GPU is lost, which the next call says, or the program is ending.
// NOLINTNEXTLINE(bugprone-exception-escape): the context exists, since it made the block
inline void release(void* data, std::size_t /*bytes*/) noexcept {
  const ContextLock gpu;
  cudaFreeAsync(data, gpu->stream);
}

/// Makes the pool hold `wanted` idle bytes, so that other programs on the GPU cannot take them in the middle of a step.
/// Returns how many could be had.
inline std::size_t claim(std::size_t wanted) {
  if (pooled_bytes() >= wanted) return wanted;
  if (void* data = allocate(wanted)) return release(data, wanted), wanted;
  const SystemUse use = system_use();
  return std::min(wanted - 1, context().capacity - use.total + use.pooled);
}

/// A copy from pageable memory may wait for the stream, so uploads are double-buffered through two pinned halves. The
/// host waits only if it fills both before the GPU has emptied one.
class Uploader {
 public:
  static constexpr std::size_t half_bytes = std::size_t{2} << 20;

  Uploader() : room_(pin(2 * half_bytes)) {
    if (room_ == nullptr) report(cudaErrorMemoryAllocation, "pin host memory for its uploads");
    for (cudaEvent_t& event : emptied_)
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  }

  void send(const char* host, char* device, std::size_t bytes, cudaStream_t stream) {
    for (std::size_t done = 0, piece = 0; done < bytes; done += piece, used_ += round_up(piece, 256)) {
      if (used_ == half_bytes) change_half(stream);
      piece = std::min(bytes - done, half_bytes - used_);
      char* staged = room_ + half_ * half_bytes + used_;
      std::memcpy(staged, host + done, piece);
      check(cudaMemcpyAsync(device + done, staged, piece, cudaMemcpyHostToDevice, stream), "copy to the GPU");
    }
  }

 private:
  void change_half(cudaStream_t stream) {
    check(cudaEventRecord(emptied_[half_], stream), "record an event");
    check(cudaEventSynchronize(emptied_[1 - half_]), "finish its work");
    half_ = 1 - half_;
    used_ = 0;
  }

  char* room_;
  cudaEvent_t emptied_[2] = {};
  int half_ = 0;
  std::size_t used_ = 0;
};

inline void upload(const void* host, void* device, std::size_t bytes) {
  const ContextLock gpu;
  Uploader& uploader = process_wide<"GPU uploader", Uploader>();
  uploader.send(static_cast<const char*>(host), static_cast<char*>(device), bytes, gpu->stream);
}

inline void start_copy(const void* from, void* to, std::size_t bytes, cudaMemcpyKind direction, cudaStream_t stream) {
  const DeviceScope scope(context().device);
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, direction, stream), "copy between the GPU and the host");
}

inline void download(const void* device, void* host, std::size_t bytes) {
  start_copy(device, host, bytes, cudaMemcpyDeviceToHost, context().stream);
  wait_for(context().stream);
}

/// Copies on a second stream, which overlap with the kernels. None of these makes the host wait, if the host's memory
/// is pinned.
struct SideCopies {
  /// Copies from now on follow the kernels and allocations so far.
  static void fork() {
    const ContextLock gpu;
    gpu->order(gpu->stream, gpu->side_stream);
  }

  static void download(const void* device, void* host, std::size_t bytes) {
    start_copy(device, host, bytes, cudaMemcpyDeviceToHost, context().side_stream);
  }

  static void upload(const void* host, void* device, std::size_t bytes) {
    start_copy(host, device, bytes, cudaMemcpyHostToDevice, context().side_stream);
  }

  /// Kernels and frees from now on follow the copies so far.
  static void join() {
    const ContextLock gpu;
    gpu->order(gpu->side_stream, gpu->stream);
  }
};

}  // namespace slimgrad::detail::cuda
