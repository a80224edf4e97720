#pragma once

#include <cstddef>

#include "slimgrad/memory/allocator.hpp"

namespace slimgrad {

/// Records one device's memory for as long as it lives. Every figure includes what was live when it started.
template <Device D = Cpu>
class MemoryProfile {
 public:
  MemoryProfile() { detail::allocator<D>().start_recording(record_); }
  MemoryProfile(const MemoryProfile&) = delete;
  MemoryProfile& operator=(const MemoryProfile&) = delete;
  ~MemoryProfile() { detail::allocator<D>().stop_recording(record_); }

  [[nodiscard]] std::size_t peak_bytes() const { return record().peak.total; }

  /// The category's own maximum, which need not fall at the overall peak.
  [[nodiscard]] std::size_t peak_bytes(Category category) const { return record().peak[category]; }

  /// What was live between forward and backward in the latest `sg::backward`, or 0 if there has been none.
  [[nodiscard]] std::size_t bytes_after_forward() const { return record().after_forward.total; }
  [[nodiscard]] std::size_t bytes_after_forward(Category category) const { return record().after_forward[category]; }

 private:
  [[nodiscard]] detail::Record record() const { return detail::allocator<D>().read(record_); }

  mutable detail::Record record_;  // The allocator writes to it, also when the profile is const.
};

}  // namespace slimgrad
