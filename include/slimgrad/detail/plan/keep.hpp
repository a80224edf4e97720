#pragma once

#include <algorithm>
#include <span>

#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/plan/save_tag.hpp"

namespace slimgrad::detail {

inline namespace engine {

/// Keeps what is expensive to compute, and recomputes a cheap value whose operands are kept anyway.
template <OnDemand = OnDemand{}>
void place_to_keep(std::span<save::Value> values) {
  // A longer run of cheap ops would all be live at once when recomputed, which saves nothing.
  constexpr int longest_recomputation = 3;
  constexpr int unavailable = longest_recomputation;
  // How many ops away each value is from ones that are stored anyway.
  List<int> distance(std::ssize(values));
  for (Index v = 0; v < std::ssize(values); ++v) {
    save::Value& value = values[v];
    int farthest = value.cheap ? 0 : unavailable;
    for (const int operand : value.operands) {
      farthest = std::max(farthest, operand == save::Value::foreign ? unavailable : distance[operand]);
    }
    value.place = farthest < unavailable ? save::Place::Recompute : save::Place::Keep;
    if (value.place == save::Place::Recompute) {
      distance[v] = farthest + 1;
    } else {
      distance[v] = value.needed ? 0 : unavailable;
    }
  }
}
SLIMGRAD_ENTRY(place_to_keep<>);

}  // namespace engine

/// Sends the values that are to be kept to the policy's store, except those too small to be worth the transfer.
inline void move_to_store(std::span<save::Value> values) {
  constexpr std::size_t smallest = 4096;
  for (save::Value& value : values) {
    if (value.place == save::Place::Keep && value.bytes >= smallest) value.place = save::Place::Store;
  }
}

}  // namespace slimgrad::detail
