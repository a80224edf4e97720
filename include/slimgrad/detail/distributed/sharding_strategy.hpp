#pragma once

// What DataParallel does with each parameter, and which rank has which shard of its optimizer state, as in ZeRO.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "slimgrad/detail/distributed/process_group.hpp"
#include "slimgrad/detail/distributed/shard_spec.hpp"
#include "slimgrad/detail/exec/apply_update.hpp"
#include "slimgrad/detail/exec/updater.hpp"

namespace slimgrad::detail {

enum class Sharding : std::uint8_t {
  Frozen,
  Sharded,     // Each rank updates its shard.
  Owned,       // The rule needs it whole, so one rank updates it.
  Replicated,  // The inner policy has no rules, and every rank gives it the whole mean.
  Statistic,   // Its value is averaged after the step.
};

struct ShardingStrategy {
  Sharding sharding = Sharding::Frozen;
  UpdateIntent intent{.wanted = false};  // The inner policy's.
  RuleSpec rule{};

  [[nodiscard]] bool has_rule() const { return sharding == Sharding::Sharded || sharding == Sharding::Owned; }

  /// A ShardSpec that starts at rank 0, whose shard is then the largest.
  [[nodiscard]] ShardSpec shard(const ParameterImpl& parameter, ProcessGroup& group) const {
    const Index elements = parameter.shape().elements();
    const Index unit = sharding == Sharding::Owned ? std::max<Index>(elements, 1)
                                                   : ShardSpec::even_unit(parameter.shape(), intent.grain, group.size);
    return {group.size > 1 ? &group : nullptr, group.rank, group.size, 0, elements, unit, intent.grain};
  }
};

inline ShardingStrategy strategy_under(const AnyUpdatePolicy& policy, const ParameterImpl& parameter) {
  if (!policy.has_rules()) {
    const UpdateIntent intent = policy.intend(parameter);
    return intent.wanted ? ShardingStrategy{Sharding::Replicated, intent} : ShardingStrategy();
  }
  std::optional<RuleSpec> rule = parameter.trainable ? policy.rule_for(parameter) : std::nullopt;
  if (!rule) return {};
  const UpdateIntent intent = intent_of_rule(*rule, parameter);
  return {intent.takes_slabs ? Sharding::Sharded : Sharding::Owned, intent, std::move(*rule)};
}

/// Balances the load by starting each new ShardSpec at the rank that holds the least so far. Ranks that ask in the same
/// order get the same answers.
class Partitioner {
 public:
  explicit Partitioner(ProcessGroup& group) : group_(group), loads_(group.size) {}

  /// The ShardSpec that the parameter's state has, or else a new one.
  ShardSpec assign(const ParameterImpl& parameter, const ShardingStrategy& strategy, bool afresh = false) {
    ShardSpec shard = shard_of(parameter.state);
    if (afresh || !shard || !strategy.has_rule()) {
      shard = strategy.shard(parameter, group_);
      shard.first = static_cast<int>(std::min_element(loads_.begin(), loads_.end()) - loads_.begin());
    }
    const auto count = [&](const Shape& shape, Type type) {
      for (int rank = 0; rank < group_.size; ++rank)
        loads_[rank] += shard.of_state(shape).before(rank, shape.elements()) * size_of(type);
    };
    for (const RuleState& state : strategy.rule.state) count(state.shape, type_of_state(state, parameter));
    if (strategy.rule.state.empty())
      count(parameter.shape(), computed(parameter.type));  // Then only the work is divided.
    return shard;
  }

 private:
  ProcessGroup& group_;
  std::vector<Index> loads_;
};

}  // namespace slimgrad::detail
