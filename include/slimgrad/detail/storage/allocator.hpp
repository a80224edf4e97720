#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <mutex>
#include <string>
#include <string_view>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/platform/globals.hpp"
#include "slimgrad/detail/storage/category.hpp"
#include "slimgrad/detail/storage/observer.hpp"
#include "slimgrad/detail/storage/pool.hpp"

namespace slimgrad::detail {

class Allocator;

/// An OutOfMemory from an allocator. `room` is an upper bound on the live bytes that it would have allowed.
struct AllocationFailure : OutOfMemory {
  const Allocator* allocator;
  std::size_t room;

  AllocationFailure(const std::string& message, const Allocator* from, std::size_t most)
      : OutOfMemory(message), allocator(from), room(most) {}
};

/// Allocates all the tensor memory of one kind (host, GPU, pinned), counts it, and enforces the memory limit. It lasts
/// as long as the process.
class Allocator {
 public:
  explicit Allocator(const RawMemory& raw) : raw_(raw), pool_(raw_) {}

  [[nodiscard]] const RawMemory& raw() const { return raw_; }

  /// Sets the block's `data`. The block must stay where it is until it is released.
  void allocate(Allocation& block) {
    const std::lock_guard lock(mutex_);
    if (!fits(block.counted)) refuse(describe(block.purpose), block.counted);
    if (raw_.overcommits && !is_approved(block.counted)) ask_system(describe(block.purpose), block.counted);
    block.data = pool_.take(block.bytes);
    if (block.data == nullptr) {
      throw AllocationFailure(join({"out of memory: ", raw_.name, " refused ", Bytes{block.bytes}, " for ",
                                    describe(block.purpose), ". ", live_}),
                              this, live_.total + block.bytes - 1);
    }
    block.older = newest_;
    (newest_ ? newest_->newer : oldest_) = &block;
    newest_ = &block;
    count(block);
    tell(block, Change::Allocated);
  }

  void release(Allocation& block) noexcept {
    const std::lock_guard lock(mutex_);
    tell(block, Change::Released);
    (block.older ? block.older->newer : oldest_) = block.newer;
    (block.newer ? block.newer->older : newest_) = block.older;
    live_.remove(block.purpose.category, block.counted);
    pool_.give_back(block.data, block.bytes, block.counted == block.bytes);
  }

  void alter(Allocation& block, const Purpose& purpose, std::size_t counted) {
    const std::lock_guard lock(mutex_);
    live_.remove(block.purpose.category, block.counted);
    block.purpose = purpose;
    block.counted = counted;
    count(block);
    tell(block, Change::Altered);
  }

  /// Throws OutOfMemory unless `bytes` more would fit, within the limit and in what the system has left.
  void require_room(std::string_view what, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (!fits(bytes)) refuse(what, bytes);
    approved_ = std::min(approved_, held());
    if (!is_approved(bytes)) ask_system(what, bytes);
  }

  void set_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes > 0 ? bytes : no_limit;
  }

  void trim() {
    const std::lock_guard lock(mutex_);
    pool_.trim();
    approved_ = 0;
  }

  Usage live() {
    const std::lock_guard lock(mutex_);
    return live_;
  }

  /// The most bytes that have ever been live at once.
  std::size_t peak_bytes() {
    const std::lock_guard lock(mutex_);
    return peak_bytes_;
  }

  std::size_t available() {
    const std::lock_guard lock(mutex_);
    const std::size_t allowed = room() - std::min(room(), live_.total);
    return raw_.available == nullptr ? allowed
                                     : std::min(allowed, std::min(allowed, raw_.available(0)) + pool_.idle_bytes());
  }

  std::size_t idle_bytes() {
    const std::lock_guard lock(mutex_);
    return pool_.idle_bytes();
  }

  void attach(Observer& observer) {
    const std::lock_guard lock(mutex_);
    observers_.push_back(&observer);
    watched_ = true;
    for (const Allocation* block = oldest_; block != nullptr; block = block->newer) {
      observer.on_block(*block, Change::Found, pool_.idle_bytes());
    }
  }

  void detach(Observer& observer) noexcept {
    const std::lock_guard lock(mutex_);
    Observer** found = std::find(observers_.begin(), observers_.end(), &observer);
    if (found != observers_.end()) *found = observers_.pop_back();
    watched_ = !observers_.empty();
  }

  [[nodiscard]] bool is_watched() const { return watched_.load(std::memory_order_relaxed); }

  template <std::invocable<Observer&> Tell>
  void tell_observers(Tell tell_one) {
    const std::lock_guard lock(mutex_);
    for (Observer* observer : observers_) tell_one(*observer);
  }

 private:
  void count(const Allocation& block) {
    live_.add(block.purpose.category, block.counted);
    peak_bytes_ = std::max(peak_bytes_, live_.total);
  }

  void tell(const Allocation& block, Change change) noexcept {
    for (Observer* observer : observers_) observer->on_block(block, change, pool_.idle_bytes());
  }

  [[gnu::cold]] static std::string describe(const Purpose& purpose) {
    return join({purpose.op, " ", purpose.shape, " (", name_of(purpose.category), ")"});
  }

  [[nodiscard]] std::size_t room() const { return std::min(limit_, raw_.capacity); }
  [[nodiscard]] bool fits(std::size_t bytes) const { return bytes == 0 || live_.total + bytes <= room(); }

  [[nodiscard]] std::size_t held() const { return live_.total + pool_.idle_bytes(); }

  /// Asking the kernel takes longer than a small step, so the last few MiB go unasked.
  [[nodiscard]] bool is_approved(std::size_t bytes) const {
    const std::size_t unasked = raw_.overcommits ? std::size_t{4} << 20 : 0;
    return raw_.available == nullptr || bytes <= pool_.idle_bytes() || live_.total + bytes <= approved_ + unasked;
  }

  [[gnu::cold, gnu::noinline]] void ask_system(std::string_view what, std::size_t bytes) {
    const std::size_t wanted = bytes - pool_.idle_bytes();
    if (const std::size_t available = raw_.available(wanted); available < wanted) {
      const char* const why = raw_.home == Home::Device
                                  ? "other programs and CUDA itself leave room on "
                                  : "the container's limit, ulimit or other programs leave room on ";
      refuse(what, bytes, join({why, raw_.name, " for"}), held() + available);
    }
    approved_ = live_.total + bytes;
  }

  [[noreturn, gnu::cold]] void refuse(std::string_view what, std::size_t bytes) const {
    refuse(what, bytes,
           limit_ < raw_.capacity ? join({"the limit on ", raw_.name, " is"})
                                  : join({"all of ", raw_.name, "'s memory is"}),
           room());
  }

  [[noreturn, gnu::cold]] void refuse(std::string_view what, std::size_t bytes, std::string_view bound,
                                      std::size_t most) const {
    throw AllocationFailure(join({"out of memory: ", what, " needs ", Bytes{bytes}, " more, a peak of ",
                                  Bytes{live_.total + bytes}, ", but ", bound, " ", Bytes{most}, ". ", live_}),
                            this, most);
  }

  std::mutex& mutex_ = new_global_mutex();
  RawMemory raw_;
  std::size_t limit_ = no_limit;
  std::size_t approved_ = 0;  // The live bytes that the system last had room for.
  Pool pool_;
  Usage live_;
  std::size_t peak_bytes_ = 0;
  Allocation* oldest_ = nullptr;
  Allocation* newest_ = nullptr;
  List<Observer*> observers_;
  std::atomic<bool> watched_{false};
};

}  // namespace slimgrad::detail
