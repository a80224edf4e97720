#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>

#include "slimgrad/core/list.hpp"
#include "slimgrad/schedule/save_policy.hpp"

namespace slimgrad::detail {

/// Cuts the forward order into segments. What crosses a cut is stored, and backward redoes one segment at a time.
class Segments {
 public:
  explicit Segments(std::span<const save::Value> values)
      : values_(values), last_reader_(std::ssize(values)), crossing_(std::ssize(values) + 1) {
    for (Index v = 0; v < std::ssize(values); ++v) {
      last_reader_[v] = v;
      for (const int operand : values[v].operands) {
        if (operand != save::Value::foreign) last_reader_[operand] = v;
      }
    }
    // Unsigned differences wrap, and the running sum unwraps them.
    for (Index v = 0; v < std::ssize(values); ++v) {
      crossing_[v] += values[v].bytes + (v > 0 ? crossing_[v - 1] : 0);
      crossing_[last_reader_[v]] -= values[v].bytes;
      needed_bytes_ += weight(v);
    }
  }

  /// What backward reads in all.
  [[nodiscard]] std::size_t needed_bytes() const { return needed_bytes_; }

  struct Choice {
    List<bool> stored;
    std::size_t peak = 0;  // An estimate: what is stored before a segment plus what that segment redoes.
  };

  /// Segments of at most about `size` needed bytes, each ending where the fewest bytes cross.
  [[nodiscard]] Choice cut(std::size_t size) const {
    Choice choice{List<bool>(std::ssize(values_))};
    std::size_t stored = 0;
    for (Index first = 0; first < std::ssize(values_);) {
      const Index last = end_of_segment(first, size);
      std::size_t redone = 0;
      std::size_t handed_on = 0;
      for (; first <= last; ++first) {
        choice.stored[first] = last_reader_[first] > last || is_narrow(first);
        if (choice.stored[first]) handed_on += values_[first].bytes;
        redone += weight(first);
      }
      choice.peak = std::max(choice.peak, stored + std::max(redone, handed_on));
      stored += handed_on;
    }
    return choice;
  }

 private:
  [[nodiscard]] std::size_t weight(Index v) const { return values_[v].needed ? values_[v].bytes : 0; }

  [[nodiscard]] Index end_of_segment(Index first, std::size_t size) const {
    Index best = first;
    std::size_t fewest = std::numeric_limits<std::size_t>::max();
    std::size_t total = 0;
    for (Index v = first; v < std::ssize(values_); ++v) {
      total += weight(v);
      if (total > size && v > first) return best;
      if (2 * total < size) {
        best = v;
      } else if (crossing_[v] <= fewest) {
        best = v;
        fewest = crossing_[v];
      }
    }
    return std::ssize(values_) - 1;
  }

  /// Such as a norm's moments: next to nothing to store, and a pass over a wide value to redo.
  [[nodiscard]] bool is_narrow(Index v) const {
    return values_[v].needed && std::any_of(values_[v].operands.begin(), values_[v].operands.end(), [&](int operand) {
             return operand != save::Value::foreign && values_[operand].bytes >= 32 * values_[v].bytes;
           });
  }

  std::span<const save::Value> values_;
  List<Index> last_reader_;
  List<std::size_t> crossing_;  // The bytes that are made up to a position and read after it.
  std::size_t needed_bytes_ = 0;
};

}  // namespace slimgrad::detail
