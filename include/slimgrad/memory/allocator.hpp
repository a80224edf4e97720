#pragma once

#include <cstddef>
#include <mutex>
#include <string_view>

#include "slimgrad/core/list.hpp"
#include "slimgrad/device/cpu.hpp"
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
  explicit Allocator(const RawMemory& raw) : device_(raw.name), capacity_(raw.capacity), pool_(raw) {}

  void* allocate(std::size_t bytes, Category category) {
    const std::lock_guard lock(mutex_);
    check_room("a buffer", bytes);
    void* data = pool_.take(bytes);
    if (data == nullptr) {
      fail<OutOfMemory>("out of memory: ", device_, " refused ", Bytes{bytes}, " with ", Bytes{live_.total}, " live");
    }
    live_.total += bytes;
    count(bytes, category);
    return data;
  }

  void release(void* data, std::size_t bytes, Category category) noexcept {
    const std::lock_guard lock(mutex_);
    pool_.give_back(data, bytes);
    live_.total -= bytes;
    live_[category] -= bytes;
  }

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
    const bool limited = limit_ > 0 && limit_ < capacity_;
    if (bytes == 0 || live_.total + bytes <= (limited ? limit_ : capacity_)) return;
    fail<OutOfMemory>("out of memory: ", what, " needs ", Bytes{bytes}, " on top of the ", Bytes{live_.total},
                      " live, a peak of ", Bytes{live_.total + bytes}, ", but ", limited ? "the limit on " : "all of ",
                      device_, limited ? " is " : "'s memory is ", Bytes{limited ? limit_ : capacity_});
  }

  std::mutex mutex_;
  std::string_view device_;
  std::size_t capacity_;
  std::size_t limit_ = 0;
  Pool pool_;
  Usage live_;
  List<Record*> records_;
};

template <Device D>
Allocator& allocator() {
  // Never destroyed, because a static Tensor may outlive it.
  static auto* const instance =
      new Allocator({Backend<D>::name, Backend<D>::allocate, Backend<D>::release, Backend<D>::capacity()});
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

/// Returns idle pool memory to the system.
template <Device D = Cpu>
void trim() {
  detail::allocator<D>().trim();
}

/// Work that would take `live_bytes` past `bytes` throws OutOfMemory before it starts. 0 lifts the limit.
template <Device D = Cpu>
void set_memory_limit(std::size_t bytes) {
  detail::allocator<D>().set_limit(bytes);
}

}  // namespace slimgrad
