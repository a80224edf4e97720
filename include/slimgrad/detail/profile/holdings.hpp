#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "slimgrad/detail/profile/recording.hpp"

namespace slimgrad::detail::profile {

/// Tracks the live buffers, and those of the profiled device that were live at its peak. Rather than copy them at every
/// new peak, it keeps the ones that have been freed since the latest.
template <OnDemand = OnDemand{}>
class Holdings {
 public:
  [[nodiscard]] const Usage& live() const { return live_; }
  [[nodiscard]] const std::array<std::size_t, most_memories>& totals() const { return totals_; }
  [[nodiscard]] std::size_t peak_bytes() const { return peak_bytes_; }

  /// Returns 0 for a buffer that it does not know.
  [[nodiscard]] std::uint64_t id_of(const void* data) const {
    const auto found = entries_.find(data);
    return found == entries_.end() ? 0 : found->second.held.id;
  }

  [[nodiscard]] std::size_t bytes_of(const void* data) const { return entries_.at(data).held.bytes; }

  /// Returns whether this makes a new peak. A buffer that has no id is given one.
  bool add(const void* data, Held& held) {
    if (held.id == 0) held.id = ++last_id_;
    entries_[data] = {held, ++clock_};
    totals_[held.memory] += held.bytes;
    if (held.memory == 0) live_.add(held.purpose.category, held.bytes);
    if (live_.total <= peak_bytes_) return false;
    peak_bytes_ = live_.total;
    peak_clock_ = clock_;
    gone_since_peak_.clear();
    return true;
  }

  Held remove(const void* data) {
    const Entry entry = entries_.at(data);
    entries_.erase(data);
    totals_[entry.held.memory] -= entry.held.bytes;
    if (entry.held.memory == 0) live_.remove(entry.held.purpose.category, entry.held.bytes);
    if (was_at_peak(entry)) gone_since_peak_.push_back(entry.held);
    return entry.held;
  }

  /// The buffers that were live at the peak, the largest first.
  [[nodiscard]] std::vector<Held> at_peak() const {
    std::vector<Held> all = gone_since_peak_;
    for (const auto& [data, entry] : entries_) {
      if (was_at_peak(entry)) all.push_back(entry.held);
    }
    std::sort(all.begin(), all.end(),
              [](const Held& a, const Held& b) { return a.bytes != b.bytes ? a.bytes > b.bytes : a.id < b.id; });
    return all;
  }

 private:
  struct Entry {
    Held held;
    std::uint64_t since = 0;
  };

  [[nodiscard]] bool was_at_peak(const Entry& entry) const {
    return entry.held.memory == 0 && entry.since <= peak_clock_;
  }

  std::unordered_map<const void*, Entry> entries_;
  std::vector<Held> gone_since_peak_;
  Usage live_;
  std::array<std::size_t, most_memories> totals_{};
  std::size_t peak_bytes_ = 0;
  std::uint64_t last_id_ = 0;
  std::uint64_t clock_ = 0;
  std::uint64_t peak_clock_ = 0;
};

}  // namespace slimgrad::detail::profile
