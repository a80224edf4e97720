#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <span>

#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/plan/save_tag.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad::detail {

/// The answers that a policy has given to some values.
class Placement {
 public:
  [[gnu::cold]] void take_from(std::span<const save::Value> values) {
    choices_.clear();
    for (const save::Value& value : values) choices_.push_back({value.place, value.tier});
  }

  [[gnu::cold]] void give_to(std::span<save::Value> values) const {
    for (int v = 0; v < choices_.size(); ++v) {
      values[v].place = choices_[v].place;
      values[v].tier = choices_[v].tier;
    }
  }

  [[nodiscard]] int size() const { return choices_.size(); }

 private:
  struct Choice {
    save::Place place;
    int tier;
  };
  List<Choice> choices_;
};

/// The results of the latest searches, since a training loop builds a graph of the same shape in every step. An entry
/// is used only where the search would end the same way again, so a plan never depends on what was planned before.
class PlacementCache {
 public:
  /// The bytes that a step may add to what is live, from `least` up to but not including `end`.
  struct Headroom {
    std::int64_t least = INT64_MIN;
    std::int64_t end = INT64_MAX;
  };

  static constexpr int capacity = 16;

  static PlacementCache& all() { return process_wide<"placement cache", PlacementCache>(); }

  [[gnu::cold]] bool recall(std::uint64_t key, std::int64_t headroom, std::span<save::Value> values) {
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) {
      if (entry.key != key || entry.placement.size() != std::ssize(values) || headroom < entry.headroom.least ||
          headroom >= entry.headroom.end)
        continue;
      entry.placement.give_to(values);
      entry.last_use = ++uses_;
      return true;
    }
    return false;
  }

  [[gnu::cold]] void remember(std::uint64_t key, Headroom headroom, std::span<const save::Value> values) {
    Placement placement;
    placement.take_from(values);
    const std::lock_guard lock(mutex_);
    const auto is_older = [](const Entry& a, const Entry& b) { return a.last_use < b.last_use; };
    *std::min_element(std::begin(entries_), std::end(entries_), is_older) = {key, headroom, ++uses_,
                                                                             std::move(placement)};
  }

 private:
  struct Entry {
    std::uint64_t key = 0;
    Headroom headroom;
    std::uint64_t last_use = 0;
    Placement placement;
  };

  std::mutex& mutex_ = new_global_mutex();
  Entry entries_[capacity];
  std::uint64_t uses_ = 0;
};

}  // namespace slimgrad::detail
