#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <iterator>
#include <map>
#include <vector>

#include "slimgrad/detail/backend/cuda/divisor.hpp"
#include "slimgrad/detail/backend/cuda/memory.hpp"
#include "slimgrad/detail/core/formats.hpp"

namespace slimgrad::detail::cuda {

/// Moves offloaded weights and state beside the kernels. A window is in use until its turn comes, so copies over the
/// bus go through a ring of slots on the GPU, one for each direction. The host queues work far ahead of the GPU, so the
/// inward stream fills its ring while earlier kernels run. A ContextLock guards it.
class Relay {
 public:
  static constexpr Index slot_bytes = Index{4} << 20;
  static constexpr int slots = 16;

  /// Later kernels see the runs at `to`, where they are `to_pitch` apart.
  void fetch(const ContextLock& gpu, const char* pinned, const Runs& runs, char* to, Index to_pitch) {
    if (runs.count * runs.length == 0) return;
    ++started_;
    if (is_being_written(pinned, pinned + (runs.count - 1) * runs.pitch + runs.length)) settle(gpu, false);
    const bool in_rows = runs.length <= std::min(runs.pitch, slot_bytes) && std::max(runs.pitch, to_pitch) <= max_int32;
    const Index together = in_rows ? slot_bytes / runs.length : 1;
    for (Index row = 0; row < runs.count; row += together) {
      for (Index done = 0; done < runs.length; done += slot_bytes) {
        const Index count = std::min(together, runs.count - row);
        const Index length = std::min(slot_bytes, runs.length - done);
        const auto copy = [&](const void* from, Index from_pitch, void* into, Index pitch, cudaMemcpyKind kind,
                              cudaStream_t on) {
          check(count == 1 ? cudaMemcpyAsync(into, from, length, kind, on)
                           : cudaMemcpy2DAsync(into, pitch, from, from_pitch, length, count, kind, on),
                "fetch offloaded weights");
        };
        const char* const from = pinned + row * runs.pitch + done;
        char* const place = to + row * to_pitch + done;
        const Slot* const slot = inward_.take(gpu);
        if (slot == nullptr) {
          settle(gpu, true);
          copy(from, runs.pitch, place, to_pitch, cudaMemcpyHostToDevice, gpu->stream);
          continue;
        }
        slot->await(gpu->inward_stream);
        copy(from, runs.pitch, slot->data, length, cudaMemcpyHostToDevice, gpu->inward_stream);
        gpu->order(gpu->inward_stream, gpu->stream);
        copy(slot->data, length, place, to_pitch, cudaMemcpyDeviceToDevice, gpu->stream);
        slot->vacate(gpu->stream);
      }
    }
  }

  /// Later kernels may overwrite `from`.
  void write_back(const ContextLock& gpu, const char* from, char* pinned, Index bytes) {
    for (Index done = 0; done < bytes; done += slot_bytes) {
      const auto length = static_cast<std::size_t>(std::min(slot_bytes, bytes - done));
      const Slot* const slot = outward_.take(gpu);
      if (slot != nullptr) {
        slot->await(gpu->stream);
        start_copy(from + done, slot->data, length, cudaMemcpyDeviceToDevice, gpu->stream);
      }
      gpu->order(gpu->stream, gpu->outward_stream);
      start_copy(slot != nullptr ? slot->data : from + done, pinned + done, length, cudaMemcpyDeviceToHost,
                 gpu->outward_stream);
      slot != nullptr ? slot->vacate(gpu->outward_stream) : gpu->order(gpu->outward_stream, gpu->stream);
    }
    if (bytes == 0) return;
    ++started_;
    is_writing_ = true;
    if (is_being_written(pinned, pinned + bytes)) settle(gpu, false);  // So that the ranges never overlap.
    written_[pinned] = pinned + bytes;
  }

  /// The host waits for the kernels and for these copies.
  void synchronize() {
    Index started = 0;
    {
      const ContextLock gpu;
      settle(gpu, true);
      started = started_;
    }
    wait_for(context().stream);
    finished_ = started;
  }

  [[nodiscard]] bool is_busy() const { return started_ != finished_; }

  /// Frees the rings.
  void trim(const ContextLock& gpu) {
    settle(gpu, true);
    inward_.clear();
    outward_.clear();
  }

 private:
  struct Slot {
    void* data;
    cudaEvent_t vacant;

    void await(cudaStream_t stream) const { check(cudaStreamWaitEvent(stream, vacant, 0), "order its streams"); }
    void vacate(cudaStream_t stream) const { check(cudaEventRecord(vacant, stream), "record an event"); }
  };

  struct Ring {
    std::vector<Slot> ring;
    std::size_t next = 0;

    /// Null on a GPU with little room to spare, which is asked again now and then.
    const Slot* take(const ContextLock& gpu) {
      if (ring.empty() && next % 1024 == 0) set_up(gpu);
      ++next;
      return ring.empty() ? nullptr : &ring[next % ring.size()];
    }

    /// The pool's idle bytes may have been claimed for this step, so they do not count as room.
    void set_up(const ContextLock& gpu) {
      const bool has_room = gpu->capacity - system_use().total >= std::size_t{4} * slots * slot_bytes;
      for (int i = 0; has_room && i < slots; ++i) {
        void* const data = allocate(slot_bytes);
        if (data == nullptr) return;
        Slot& slot = ring.emplace_back(Slot{data, nullptr});
        check(cudaEventCreateWithFlags(&slot.vacant, cudaEventDisableTiming), "make an event");
        slot.vacate(gpu->stream);
      }
    }

    void clear() {
      for (const Slot& slot : ring) {
        release(slot.data, slot_bytes);
        cudaEventDestroy(slot.vacant);
      }
      *this = {};
    }
  };

  /// Later fetches follow the writes so far, and so do later kernels if `all` is set.
  void settle(const ContextLock& gpu, bool all) {
    if (!is_writing_) return;
    gpu->order(gpu->outward_stream, gpu->inward_stream);
    written_.clear();
    if (!all) return;
    gpu->order(gpu->outward_stream, gpu->stream);
    is_writing_ = false;
  }

  [[nodiscard]] bool is_being_written(const char* first, const char* end) const {
    const auto after = written_.lower_bound(end);
    return after != written_.begin() && std::prev(after)->second > first;
  }

  Ring inward_;
  Ring outward_;
  std::map<const char*, const char*> written_;  // The pinned ranges that the inward stream has not waited for.
  std::atomic<Index> started_ = 0;              // Calls of `fetch` and `write_back`,
  std::atomic<Index> finished_ = 0;             // and those that the host has waited for.
  bool is_writing_ = false;                     // Whether the kernels' stream has any writes to wait for.
};

inline Relay& relay() { return process_wide<"GPU relay", Relay>(); }

}  // namespace slimgrad::detail::cuda
