#pragma once

#include <algorithm>
#include <span>

#include "slimgrad/core/list.hpp"
#include "slimgrad/schedule/save_policy.hpp"

namespace slimgrad::save {

/// Stores what is dear to compute, and redoes a cheap value when its operands are stored anyway.
struct Keep {
  static void place(std::span<Value> values) {
    // A longer run of cheap ops would all be live at once when redone, which saves nothing.
    constexpr int longest_redo = 3;
    constexpr int unavailable = longest_redo;
    // How many ops away each value is from ones that are stored anyway.
    detail::List<int> distance(std::ssize(values));
    for (Index v = 0; v < std::ssize(values); ++v) {
      Value& value = values[v];
      int farthest = value.cheap ? 0 : unavailable;
      for (const int operand : value.operands) {
        farthest = std::max(farthest, operand == Value::foreign ? unavailable : distance[operand]);
      }
      value.place = farthest < unavailable ? Place::Recompute : Place::Keep;
      if (value.place == Place::Recompute) {
        distance[v] = farthest + 1;
      } else {
        distance[v] = value.needed ? 0 : unavailable;
      }
    }
  }
};

}  // namespace slimgrad::save
