#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <unordered_set>

#include "slimgrad/distributed/buckets.hpp"
#include "slimgrad/distributed/treatment.hpp"
#include "slimgrad/schedule/visitor.hpp"

namespace slimgrad::detail {

/// The policy inside a DataParallel, without its type. As Wishes, it is what that policy wants on one of several ranks.
template <Device D>
class InnerPolicy : public Wishes {
 public:
  /// What is held throughout backward.
  struct Room {
    std::size_t lane_bytes;
    std::size_t scratch_bytes;
  };

  Team& team;
  Slots listed;                           // The parameters that it names, if it does.
  std::unordered_set<const Slot*> whole;  // Those whose slabs the ranks could not agree on.

  [[nodiscard]] virtual Treatment treatment(const Slot& slot) const = 0;
  virtual GradientConsumer& updater(double scale) = 0;

  /// Until a share has been dealt, this counts the state of the largest.
  [[nodiscard]] update::Intent intend(const Slot& slot) const final {
    const Treatment treated = treatment(slot);
    update::Intent intent = treated.intent;
    intent.takes_slabs = treated.way == Way::Divided && !whole.contains(&slot);
    if (!treated.has_rule()) return intent;
    Share share = slot.state.share;
    if (share && share.team != &team) {
      fail<ValueError>("DataParallel: the state of the parameter of shape ", slot.shape(), " is shared among other ",
                       "ranks than this communicator's; save a checkpoint, and load it for this one");
    }
    if (!share) (share = treated.share(slot, team)).rank = 0;
    intent.state_bytes = missing_state_bytes(slot, treated.rule, treated.state, share);
    intent.scratch_bytes = 0;
    return intent;
  }

  /// It follows from the parameters that all ranks must have in common.
  [[nodiscard]] Room room(const Graph& graph) const {
    std::size_t bytes = 0;
    std::size_t scratch = 0;
    const auto count = [&](const Slot& slot) {
      const Treatment treated = treatment(slot);
      if (treated.way != Way::Frozen) bytes += slot.shape().elements() * size_of(computed(slot.type));
      if (treated.has_rule()) scratch = std::max(scratch, treated.intent.scratch_bytes);
    };
    for (const auto& slot : listed) count(*slot);
    for (const Vertex& vertex : graph.vertices) {
      if (listed.empty() && vertex.updated) count(vertex.slot());
    }
    return {Buckets<D>::lane_bytes_for(bytes, team.size), scratch};
  }

  [[nodiscard]] std::size_t transit_bytes(const Graph& graph) const final {
    const Room needed = room(graph);
    return Buckets<D>::bytes_for(needed.lane_bytes, team.size) + needed.scratch_bytes;
  }

 protected:
  InnerPolicy(const Wishes& own, Team& members) : Wishes(own), team(members) {}
  ~InnerPolicy() = default;
};

template <UpdatePolicy Policy>
Treatment treatment_under(Policy& policy, const Slot& slot) {
  Treatment treated;
  const auto describe = [&]<Rule R>(const R& rule) {
    const update::Intent intent = intent_of_rule(rule, slot);
    treated = {intent.takes_slabs ? Way::Divided : Way::Owned, intent, R::name, rule.state(slot.shape())};
  };
  if constexpr (requires { policy.with_rule(slot, describe); }) {
    if (slot.trainable) policy.with_rule(slot, describe);
  } else if (const update::Intent intent = intent_of(policy, slot); intent.wanted) {
    treated = {Way::Replicated, intent};
  }
  return treated;
}

template <Device D, UpdatePolicy Policy>
class InnerPolicyOf final : public InnerPolicy<D> {
 public:
  /// `fields` are treated as if the policy listed them.
  InnerPolicyOf(Policy& policy, Team& members, const Slots& fields = {})
      : InnerPolicy<D>(WishesOf<Policy>(policy), members), policy_(policy) {
    if constexpr (requires { policy.listed(); }) this->listed = policy.listed();
    for (const auto& slot : fields) {
      this->listed.push_back(slot);
      if (slot->gradient) this->extra.push_back(slot);
    }
    std::unordered_set<const Slot*> seen;
    std::erase_if(this->listed, [&](const auto& slot) {
      return &slot->device != &device_info<D> || !seen.insert(slot.get()).second;
    });
  }

  [[nodiscard]] Treatment treatment(const Slot& slot) const override { return treatment_under(policy_, slot); }
  GradientConsumer& updater(double scale) override { return updater_.emplace(policy_, scale); }

 private:
  Policy& policy_;
  std::optional<Updater<D, Policy>> updater_;
};

}  // namespace slimgrad::detail
