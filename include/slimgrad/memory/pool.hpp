#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <new>
#include <string_view>

#include "slimgrad/device/backend.hpp"

namespace slimgrad::detail {

/// Keeps freed blocks for the next request of the same size, because fresh pages cost more than most kernels.
/// Idle and busy blocks together never pass the most that was ever busy by more than `slack`, so the pool does not
/// raise the peak of the resident set. The caller locks.
class Pool {
 public:
  explicit Pool(const RawMemory& raw) : raw_(raw) {}

  /// Null when the device has no room.
  void* take(std::size_t bytes) {
    void* data = bytes < raw_.pooled_from ? nullptr : take_idle(bytes);
    if (data == nullptr) {
      shrink_to(std::max(most_busy_, busy_ + bytes) + slack - (busy_ + bytes));
      data = raw_.allocate(bytes);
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

  struct Idle {
    void* data;
    std::size_t bytes;
  };

  void* take_idle(std::size_t bytes) {
    const auto found = std::find_if(idle_.begin(), idle_.end(), [=](const Idle& idle) { return idle.bytes == bytes; });
    if (found == idle_.end()) return nullptr;
    void* data = found->data;
    idle_bytes_ -= bytes;
    idle_.erase(found);
    return data;
  }

  void shrink_to(std::size_t bytes) noexcept {
    for (; idle_bytes_ > bytes; idle_.pop_back()) {
      raw_.release(idle_.back().data, idle_.back().bytes);
      idle_bytes_ -= idle_.back().bytes;
    }
  }

  const RawMemory& raw_;
  std::list<Idle> idle_;  // The most recently freed first.
  std::size_t idle_bytes_ = 0;
  std::size_t busy_ = 0;
  std::size_t most_busy_ = 0;
};

}  // namespace slimgrad::detail
