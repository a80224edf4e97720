#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "slimgrad/detail/core/config.hpp"

namespace slimgrad::detail {

/// What the host knows of the segments of one sequence, so that attention can skip tiles.
class SegmentIndex {
 public:
  explicit SegmentIndex(std::span<const std::int64_t> ids) : extents_(ids.size()), run_starts_(ids.size()) {
    std::unordered_map<std::int64_t, Range> extents;
    for (Index i = 0; i < std::ssize(ids); ++i) {
      extents.try_emplace(ids[i], Range{i, i}).first->second.end = i + 1;
      run_starts_[i] = i > 0 && ids[i] == ids[i - 1] ? run_starts_[i - 1] : i;
    }
    for (Index i = 0; i < std::ssize(ids); ++i) extents_[i] = ids[i] == 0 ? Range{} : extents[ids[i]];
  }

  /// It is 0 for padding, and otherwise stands for the id. It is at most the length, so a float holds it exactly.
  [[nodiscard]] Index label(Index position) const { return extents_[position].end; }

  /// A range that has every position with the id of any of these.
  [[nodiscard]] Range seen_from(Range positions) const {
    Range seen{std::ssize(extents_), 0};
    for (Index i = positions.begin; i < positions.end; ++i) {
      if (label(i) != 0) seen = {std::min(seen.begin, extents_[i].begin), std::max(seen.end, extents_[i].end)};
    }
    return seen;
  }

  [[nodiscard]] bool is_one_segment(Range positions) const {
    return label(positions.begin) != 0 && run_starts_[positions.end - 1] <= positions.begin;
  }

  [[nodiscard]] bool has_padding(Range positions) const {
    for (Index i = positions.end - 1; i >= positions.begin; i = run_starts_[i] - 1) {
      if (label(i) == 0) return true;
    }
    return false;
  }

 private:
  std::vector<Range> extents_;  // From the first to the last position with the same id.
  std::vector<Index> run_starts_;
};

}  // namespace slimgrad::detail
