#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <new>
#include <utility>

#include "slimgrad/detail/storage/raw_memory.hpp"

namespace slimgrad::detail {

/// A caching allocator. It keeps freed blocks for the next request of the same size, because fresh pages cost more than
/// most kernels. Idle and busy blocks together never exceed the most that was ever busy by more than `slack`, so the
/// pool does not raise the peak of the resident set. The caller holds the lock.
class Pool {
 public:
  explicit Pool(const RawMemory& raw) : raw_(raw) {}

  /// Returns null when the device has no room.
  [[gnu::noinline]] void* take(std::size_t bytes) {
    void* data = bytes < raw_.pooled_from ? nullptr : take_idle(bytes);
    if (data == nullptr) {
      const std::size_t allowed = std::max(most_busy_, busy_ + bytes) + slack - (busy_ + bytes);
      // Where pages can be moved, a new block has none until it is written.
      const bool salvages = raw_.salvage != nullptr && busy_ + bytes < most_salvaged;
      if (!salvages) shrink_to(allowed);
      data = raw_.allocate(bytes);
      if (salvages && data != nullptr) salvage(static_cast<char*>(data), bytes, allowed);
      shrink_to(allowed);
    }
    if (data == nullptr && idle_bytes_ > 0) {
      shrink_to(0);
      data = raw_.allocate(bytes);
    }
    if (data != nullptr) busy_ += bytes;
    most_busy_ = std::max(most_busy_, busy_);
    return data;
  }

  /// A block that is not `whole` lacks some of its pages, and so is not worth keeping.
  void give_back(void* data, std::size_t bytes, bool whole) noexcept {
    busy_ -= bytes;
    if (raw_.finish_copies != nullptr) raw_.finish_copies();
    if (bytes < raw_.pooled_from || !whole) return raw_.release(data, bytes);
    try {
      idle_.push_front({data, bytes});
      idle_bytes_ += bytes;
    } catch (const std::bad_alloc&) {
      raw_.release(data, bytes);
    }
  }

  void trim() {
    shrink_to(0);
    most_busy_ = busy_;
    if (raw_.trim != nullptr) raw_.trim();
  }

  [[nodiscard]] std::size_t idle_bytes() const { return idle_bytes_; }

 private:
  static constexpr std::size_t slack = std::size_t{4} << 20;

  // Linux allows a process 65,530 mappings, and every 2 MiB may become one.
  static constexpr std::size_t most_salvaged = std::size_t{32} << 30;

  static constexpr int longest_search = 1024;

  struct Idle {
    void* data;
    std::size_t bytes;
  };

  /// A long recurrent net leaves many thousands of idle blocks, so only the latest are searched. If none fits, they go
  /// to the back, and the next search sees others.
  void* take_idle(std::size_t bytes) {
    auto found = idle_.begin();
    for (int seen = 0; found != idle_.end() && found->bytes != bytes; ++found) {
      if (++seen < longest_search) continue;
      idle_.splice(idle_.end(), idle_, idle_.begin(), found);
      return nullptr;
    }
    if (found == idle_.end()) return nullptr;
    void* data = found->data;
    idle_bytes_ -= bytes;
    idle_.erase(found);
    return data;
  }

  /// Fills a new block with the pages of idle ones that would have to be freed anyway.
  [[gnu::cold]] void salvage(char* to, std::size_t bytes, std::size_t allowed) noexcept {
    int seen = 0;
    for (auto idle = idle_.end(); idle != idle_.begin() && idle_bytes_ > allowed && seen++ < longest_search;) {
      --idle;
      const cpu::Salvage done = raw_.salvage(idle->data, idle->bytes, to, bytes);
      to += done.moved;
      bytes -= done.moved;
      idle_bytes_ -= std::exchange(idle->bytes, done.left) - done.left;
      if (done.left == 0) idle = idle_.erase(idle);
    }
  }

  [[gnu::noinline]] void shrink_to(std::size_t bytes) noexcept {
    while (idle_bytes_ > bytes) {
      Idle& oldest = idle_.back();
      const std::size_t most = oldest.bytes - std::min(oldest.bytes, idle_bytes_ - bytes);
      const std::size_t left = raw_.shorten != nullptr ? raw_.shorten(oldest.data, oldest.bytes, most) : 0;
      if (left == 0) raw_.release(oldest.data, oldest.bytes);
      idle_bytes_ -= std::exchange(oldest.bytes, left) - left;
      if (left == 0) idle_.pop_back();
    }
  }

  const RawMemory& raw_;
  std::list<Idle> idle_;  // The most recently freed first.
  std::size_t idle_bytes_ = 0;
  std::size_t busy_ = 0;
  std::size_t most_busy_ = 0;
};

}  // namespace slimgrad::detail
