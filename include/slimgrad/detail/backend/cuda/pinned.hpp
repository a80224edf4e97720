#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <mutex>

#include "slimgrad/detail/backend/cuda/context.hpp"

namespace slimgrad::detail::cuda {

/// Null when there is no room. With unified addressing, which every GPU that has memory pools uses, kernels reach
/// pinned memory by the host's pointer.
inline char* pin(std::size_t bytes) {
  const DeviceScope scope(context().device);
  void* data = nullptr;
  const cudaError_t status = cudaHostAlloc(&data, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
  return static_cast<char*>(allocated(status, data));
}

/// Pinning stops the GPU for milliseconds, so buffers are cut from a few blocks. A new block is up to an eighth of
/// those before it, and goes back when all of it is free.
class PinnedArena {
 public:
  void* allocate(std::size_t wanted) {
    const std::size_t bytes = padded(wanted);
    const std::lock_guard lock(mutex_);
    auto gap = std::find_if(gaps_.begin(), gaps_.end(), [&](const auto& each) { return each.second >= bytes; });
    for (const std::size_t size : {std::max(bytes, total_ / 8 / bytes * bytes), bytes}) {
      char* const block = gap == gaps_.end() ? pin(size) : nullptr;
      if (block == nullptr) continue;
      total_ += blocks_[block] = size;
      gap = gaps_.emplace(block, size).first;
    }
    if (gap == gaps_.end()) return nullptr;
    char* const data = gap->first + (gap->second -= bytes);
    if (gap->second == 0) gaps_.erase(gap);
    return data;
  }

  /// No copy may be using it.
  void release(char* data, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    auto gap = gaps_.emplace(data, padded(bytes)).first;
    join_with_next(gap);
    if (gap != gaps_.begin()) {
      const auto before = std::prev(gap);
      if (join_with_next(before)) gap = before;
    }
    const auto block = blocks_.find(gap->first);
    if (block == blocks_.end() || block->second != gap->second) return;
    const DeviceScope scope(context().device);
    cudaFreeHost(block->first);
    total_ -= block->second;
    blocks_.erase(block);
    gaps_.erase(gap);
  }

 private:
  using Ranges = std::map<char*, std::size_t>;

  static std::size_t padded(std::size_t bytes) { return (std::max<std::size_t>(bytes, 1) + 255) / 256 * 256; }

  bool join_with_next(Ranges::iterator gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || next->first != gap->first + gap->second || blocks_.contains(next->first)) return false;
    gap->second += next->second;
    gaps_.erase(next);
    return true;
  }

  std::mutex mutex_;
  Ranges blocks_;
  Ranges gaps_;
  std::size_t total_ = 0;
};

inline PinnedArena& pinned_arena() { return process_wide<"pinned arena", PinnedArena>(); }

inline void* allocate_pinned(std::size_t bytes) { return pinned_arena().allocate(bytes); }

// NOLINTNEXTLINE(bugprone-exception-escape): only if the heap has no room for one node
inline void release_pinned(void* data, std::size_t bytes) noexcept {
  const DeviceScope scope(context().device);
  cudaStreamSynchronize(context().side_stream);
  pinned_arena().release(static_cast<char*>(data), bytes);
}

}  // namespace slimgrad::detail::cuda
