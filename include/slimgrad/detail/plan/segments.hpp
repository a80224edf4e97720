#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <numeric>
#include <span>

#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/plan/save_tag.hpp"

namespace slimgrad::detail {

/// Gradient checkpointing (activation recomputation). It cuts the forward order into segments: what crosses a cut is
/// stored, and backward recomputes one segment at a time.
class Segments {
 public:
  /// Values of at least `transient_bytes` will not stay with their segment, and so take no room in it.
  [[gnu::cold]] explicit Segments(std::span<save::Value> values,
                                  std::size_t transient_bytes = std::numeric_limits<std::size_t>::max())
      : values_(values),
        transient_bytes_(transient_bytes),
        count_(std::ssize(values)),
        last_reader_(count_),
        crossing_(count_ + 1),
        spared_(count_) {
    for (Index v = 0; v < count_; ++v) {
      last_reader_[v] = v;
      for (const int operand : values[v].operands) {
        if (operand != save::Value::foreign) last_reader_[operand] = v;
      }
    }
    // Unsigned differences wrap, and the running sum unwraps them.
    for (Index v = 0; v < count_; ++v) {
      crossing_[v] += values[v].bytes + (v > 0 ? crossing_[v - 1] : 0);
      crossing_[last_reader_[v]] -= values[v].bytes;
      needed_bytes_ += backward_bytes(v);
      const bool goes_on = v > 0 && (backward_bytes(v - 1) == 0 || is_small(v - 1));
      spared_[v] = (values[v].streamed ? 0 : values[v].cost) + (goes_on ? spared_[v - 1] : 0);
    }
  }

  /// The number of segments that gives the lowest estimate of the peak.
  [[gnu::cold]] [[nodiscard]] std::size_t best_count() const {
    std::size_t best = 1;
    std::size_t lowest = estimate_peak(needed_bytes_);
    for (std::size_t count = 2; count <= 2 * values_.size(); count += (count + 1) / 2) {
      const std::size_t peak = estimate_peak(needed_bytes_ / count);
      if (peak >= lowest) continue;
      lowest = peak;
      best = count;
    }
    return best;
  }

  /// Places the values for about `count` segments. With more `levels`, each segment is cut in the same way when it is
  /// recomputed, which needs less memory and costs one more forward pass for each level.
  [[gnu::cold]] void place(std::size_t count, int levels = 1) const {
    for (save::Value& value : values_) {
      value.place = save::Place::Recompute;
      value.tier = levels;
    }
    List<bool> ends(count_);
    std::size_t size = needed_bytes_;
    for (int level = 0; level < levels; ++level) {
      size /= count;
      for (Index first = 0, limit = 0; first < count_;) {
        for (limit = std::max(limit, first); limit + 1 < count_ && !ends[limit];) ++limit;
        const Index last = end_of_segment(first, limit, size);
        ends[last] = true;
        for (; first <= last; ++first) {
          if (!is_stored(first, last)) continue;
          values_[first].tier = std::min(values_[first].tier, level);
          if (level == 0) values_[first].place = save::Place::Keep;
        }
      }
    }
  }

  /// Places the values for the cuts that give the lowest estimate of the peak, which suits values of very different
  /// sizes. The time grows as the square of their number, so it does nothing and returns false for over 1,024, or none.
  [[gnu::cold]] [[nodiscard]] bool place_unevenly() const {
    if (count_ == 0 || count_ > 1024) return false;
    List<Index> starts(count_);
    std::size_t low = 0;
    std::size_t high = 3 * needed_bytes_;
    while (high - low > high / 128) {
      const std::size_t middle = std::midpoint(low, high);
      cut_within(middle, starts) ? high = middle : low = middle + 1;
    }
    cut_within(high, starts);
    for (Index last = count_ - 1; last >= 0; last = starts[last] - 1) {
      for (Index v = starts[last]; v <= last; ++v) {
        values_[v].place = is_stored(v, last) ? save::Place::Keep : save::Place::Recompute;
        values_[v].tier = is_stored(v, last) ? 0 : 1;
      }
    }
    return true;
  }

 private:
  /// Finds for each position the segments up to it that store the least, and leaves where the last of them starts. What
  /// is stored before a segment, its own values and two gradients must fit in `peak`. False if no segments do.
  [[gnu::cold]] bool cut_within(std::size_t peak, List<Index>& starts) const {
    constexpr std::size_t never = std::numeric_limits<std::size_t>::max();
    List<std::size_t> stored(count_, never);
    for (Index last = 0; last < count_; ++last) {
      std::size_t own = 0;
      std::size_t largest = 0;
      std::size_t handed_on = 0;
      for (Index first = last; first >= 0 && own <= peak; --first) {
        own += backward_bytes(first);
        largest = std::max(largest, backward_bytes(first));
        handed_on += last_reader_[first] > last ? values_[first].bytes : 0;
        const std::size_t before = first > 0 ? stored[first - 1] : 0;
        if (before == never || before + own + 2 * largest > peak || before + handed_on >= stored[last]) continue;
        stored[last] = before + handed_on;
        starts[last] = first;
      }
    }
    return stored[count_ - 1] != never;
  }

  /// The bytes that a value takes in backward. A streamed value is recomputed a slab at a time, which takes almost
  /// none.
  [[nodiscard]] std::size_t backward_bytes(Index v) const {
    return values_[v].needed && !values_[v].streamed && values_[v].bytes < transient_bytes_ ? values_[v].bytes : 0;
  }

  [[nodiscard]] bool is_stored(Index v, Index end) const {
    return last_reader_[v] > end || values_[v].exported || is_small(v);
  }

  /// The maximum, over segments of about `size` bytes, of what is stored before one plus what it recomputes.
  [[gnu::cold]] [[nodiscard]] std::size_t estimate_peak(std::size_t size) const {
    std::size_t peak = 0;
    std::size_t stored = 0;
    for (Index first = 0; first < count_;) {
      const Index last = end_of_segment(first, count_ - 1, size);
      std::size_t recomputed = 0;
      std::size_t handed_on = 0;
      for (; first <= last; ++first) {
        if (is_stored(first, last)) handed_on += values_[first].bytes;
        recomputed += backward_bytes(first);
      }
      peak = std::max(peak, stored + std::max(recomputed, handed_on));
      stored += handed_on;
    }
    return peak;
  }

  /// A segment has about `size` needed bytes, and ends where the fewest bytes cross, or at `limit`. Among such cuts it
  /// prefers one that saves much more recomputation, and grows to 1.5 times `size` to reach it.
  [[gnu::cold]] [[nodiscard]] Index end_of_segment(Index first, Index limit, std::size_t size) const {
    Index best = first;
    std::size_t fewest = std::numeric_limits<std::size_t>::max();
    std::size_t total = 0;
    for (Index v = first; v <= limit; ++v) {
      total += backward_bytes(v);
      const bool over = total > size && v > first;
      if (over && total > size + size / 2) return best;
      if (!over && (2 * total < size || total == 0)) {
        best = v;
      } else if (crossing_[v] <= fewest &&
                 (over ? spared_[v] > 2 * spared_[best] : crossing_[v] < fewest || 2 * spared_[v] >= spared_[best])) {
        best = v;
        fewest = crossing_[v];
      }
    }
    return total > size ? best : limit;
  }

  /// Whether a value costs almost nothing to store but a pass over a large value to recompute, like a norm's moments or
  /// the result of a chain.
  [[gnu::cold]] [[nodiscard]] bool is_small(Index v) const {
    bool small = false;
    for (const int operand : values_[v].operands) {
      small = small || (operand != save::Value::foreign && values_[operand].bytes >= 32 * values_[v].bytes);
    }
    for (Index inside = v - 1; inside >= 0 && values_[inside].streamed; --inside) {
      small = small || values_[inside].bytes >= 32 * values_[v].bytes;
    }
    return small && values_[v].needed;
  }

  std::span<save::Value> values_;
  std::size_t transient_bytes_;
  Index count_;
  List<Index> last_reader_;
  List<std::size_t> crossing_;  // The bytes that are made up to a position and read after it.
  List<double> spared_;         // The work since the last value to be redone, which a cut at a position saves redoing.
  std::size_t needed_bytes_ = 0;
};

inline namespace engine {

template <OnDemand = OnDemand{}>
void place_to_recompute(std::span<save::Value> values) {
  const Segments segments(values);
  segments.place(segments.best_count());
}
SLIMGRAD_ENTRY(place_to_recompute<>);

}  // namespace engine

}  // namespace slimgrad::detail
