#pragma once

#include <cstddef>
#include <mutex>
#include <string_view>

#include "slimgrad/core/list.hpp"
#include "slimgrad/device/devices.hpp"
#include "slimgrad/memory/category.hpp"
#include "slimgrad/memory/pool.hpp"

namespace slimgrad {
namespace detail {

/// What one MemoryProfile has seen.
struct Record {
  Usage peak;
  Usage after_forward;
};

/// Every tensor byte of one device passes here, to be counted and held to the limit.
class Allocator {
 public:
  explicit Allocator(const RawMemory& raw) : raw_(raw), pool_(raw) {}

  /// Only `counted` of the bytes are in use so far.
  void* allocate(std::size_t bytes, std::size_t counted, Category category) {
    const std::lock_guard lock(mutex_);
    check_room("a buffer", counted);
    void* data = pool_.take(bytes);
    if (data == nullptr) {
      fail<OutOfMemory>("out of memory: ", raw_.name, " refused ", Bytes{bytes}, " with ", Bytes{live_.total}, " live");
    }
    live_.total += counted;
    count(counted, category);
    return data;
  }

  void release(void* data, std::size_t bytes, std::size_t counted, Category category) noexcept {
    const std::lock_guard lock(mutex_);
    pool_.give_back(data, bytes);
    live_.total -= counted;
    live_[category] -= counted;
  }

  /// For a block that is filled or emptied a piece at a time. Unsigned differences wrap, and the sums unwrap them.
  void recount(std::size_t before, std::size_t after, Category category) {
    const std::lock_guard lock(mutex_);
    live_.total += after - before;
    count(after - before, category);
  }

  [[nodiscard]] const RawMemory& raw() const { return raw_; }

  void recategorize(std::size_t bytes, Category from, Category to) {
    const std::lock_guard lock(mutex_);
    live_[from] -= bytes;
    count(bytes, to);
  }

  /// Throws OutOfMemory unless `bytes` more would fit.
  void require_room(std::string_view what, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    check_room(what, bytes);
  }

  void set_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
  }

  void trim() {
    const std::lock_guard lock(mutex_);
    pool_.trim();
  }

  Usage live() {
    const std::lock_guard lock(mutex_);
    return live_;
  }

  std::size_t idle_bytes() {
    const std::lock_guard lock(mutex_);
    return pool_.idle_bytes();
  }

  void start_recording(Record& record) {
    const std::lock_guard lock(mutex_);
    record.peak = live_;
    records_.push_back(&record);
  }

  void stop_recording(Record& record) {
    const std::lock_guard lock(mutex_);
    Record* last = records_.pop_back();
    for (Record*& each : records_) each = each == &record ? last : each;
  }

  Record read(const Record& record) {
    const std::lock_guard lock(mutex_);
    return record;
  }

  void mark_end_of_forward() {
    const std::lock_guard lock(mutex_);
    for (Record* record : records_) record->after_forward = live_;
  }

 private:
  void count(std::size_t bytes, Category category) {
    live_[category] += bytes;
    for (Record* record : records_) record->peak.raise_to(live_);
  }

  void check_room(std::string_view what, std::size_t bytes) const {
    const bool limited = limit_ > 0 && limit_ < raw_.capacity;
    if (bytes == 0 || live_.total + bytes <= (limited ? limit_ : raw_.capacity)) return;
    fail<OutOfMemory>("out of memory: ", what, " needs ", Bytes{bytes}, " on top of the ", Bytes{live_.total},
                      " live, a peak of ", Bytes{live_.total + bytes}, ", but ", limited ? "the limit on " : "all of ",
                      raw_.name, limited ? " is " : "'s memory is ", Bytes{limited ? limit_ : raw_.capacity});
  }

  std::mutex mutex_;
  RawMemory raw_;
  std::size_t limit_ = 0;
  Pool pool_;
  Usage live_;
  List<Record*> records_;
};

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
