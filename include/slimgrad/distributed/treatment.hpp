#pragma once

// What DataParallel does with each parameter, and which rank has which part of its state.

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "slimgrad/core/team.hpp"
#include "slimgrad/optim/apply_rule.hpp"

namespace slimgrad::detail {

enum class Way : std::uint8_t {
  Frozen,
  Divided,     // Each rank updates its share.
  Owned,       // The rule needs it whole, so one rank updates it.
  Replicated,  // The inner policy has no rules, and every rank gives it the whole mean.
  Statistic,   // Its value is averaged after the step.
};

struct Treatment {
  Way way = Way::Frozen;
  update::Intent intent{.wanted = false};  // The inner policy's.
  std::string_view rule{};
  std::vector<RuleState> state{};

  [[nodiscard]] bool has_rule() const { return way == Way::Divided || way == Way::Owned; }

  /// With rank 0 first, whose part is then the largest.
  [[nodiscard]] Share share(const Slot& slot, Team& team) const {
    const Index elements = slot.shape().elements();
    const Index unit =
        way == Way::Owned ? std::max<Index>(elements, 1) : Share::even_unit(slot.shape(), intent.grain, team.size);
    return {team.size > 1 ? &team : nullptr, team.rank, team.size, 0, elements, unit, intent.grain};
  }
};

/// Starts each new share at the rank that has the least so far. Ranks that ask in one order get the same answers.
class Dealer {
 public:
  explicit Dealer(Team& team) : team_(team), loads_(team.size) {}

  /// The share that the slot has, or else a new one.
  Share deal(const Slot& slot, const Treatment& treatment, bool afresh = false) {
    Share share = slot.state.share;
    if (afresh || !share || !treatment.has_rule()) {
      share = treatment.share(slot, team_);
      share.first = static_cast<int>(std::min_element(loads_.begin(), loads_.end()) - loads_.begin());
    }
    std::vector<RuleState> weights = treatment.state;
    if (weights.empty()) weights.push_back({{}, slot.shape()});  // Then only the work is shared.
    for (const RuleState& state : weights) {
      for (int rank = 0; rank < team_.size; ++rank)
        loads_[rank] +=
            share.of_state(state.shape).before(rank, state.shape.elements()) * size_of(type_of_state(state, slot));
    }
    return share;
  }

 private:
  Team& team_;
  std::vector<Index> loads_;
};

}  // namespace slimgrad::detail
