#pragma once

#include <algorithm>
#include <cstddef>
#include <unordered_set>

#include "slimgrad/detail/distributed/buckets.hpp"
#include "slimgrad/detail/distributed/sharding_strategy.hpp"
#include "slimgrad/detail/exec/step_driver.hpp"

namespace slimgrad::detail {

/// The update requirements of the policy inside a DataParallel, as they are on one rank.
template <Device D>
class ShardedPolicy final : public UpdateRequirements {
 public:
  /// The sizes of the buffers that are held throughout backward.
  struct Room {
    std::size_t chunk_bytes;
    std::size_t scratch_bytes;
  };

  ProcessGroup& group;
  ParameterImpls listed;                           // The parameters that the policy lists, if any.
  std::unordered_set<const ParameterImpl*> whole;  // Those whose slabs the ranks could not agree on.

  /// `inner.begin_step()` must have been called. `fields` are treated as if it listed them.
  ShardedPolicy(const AnyUpdatePolicy& inner, ProcessGroup& members, const ParameterImpls& fields)
      : UpdateRequirements(inner), group(members), listed(inner.listed()), inner_(inner) {
    for (const auto& parameter : fields) {
      listed.push_back(parameter);
      if (parameter->has_gradient()) extra.push_back(parameter);
    }
    std::unordered_set<const ParameterImpl*> seen;
    std::erase_if(listed, [&](const auto& parameter) {
      return parameter->device != device_info<D> || !seen.insert(parameter.get()).second;
    });
  }

  [[nodiscard]] ShardingStrategy strategy(const ParameterImpl& parameter) const {
    return strategy_under(inner_, parameter);
  }

  /// Until a parameter's shards have been assigned, this counts the state of the largest shard.
  [[nodiscard]] UpdateIntent intend(const ParameterImpl& parameter) const override {
    const ShardingStrategy chosen = strategy(parameter);
    if (chosen.sharding != Sharding::Frozen && parameter.residence) {
      fail<ValueError>("DataParallel: ", describe(parameter),
                       " is trainable and offloaded, but the ranks exchange new weights in memory; ",
                       "use sg::offload only on frozen parts of the model, or train on one rank");
    }
    UpdateIntent intent = chosen.intent;
    intent.takes_slabs = chosen.sharding == Sharding::Sharded && !whole.contains(&parameter);
    intent.only_stores = false;  // The mean takes the place of the gradient.
    intent.row_bytes = 0;
    if (!chosen.has_rule()) return intent;
    ShardSpec shard = shard_of(parameter.state);
    if (shard && shard.group != &group) {
      fail<ValueError>("DataParallel: the state of the parameter of shape ", parameter.shape(),
                       " is shared among other ",
                       "ranks than this communicator's; save a checkpoint, and load it for this one");
    }
    if (!shard) (shard = chosen.shard(parameter, group)).rank = 0;
    const ShardedPartition partition(shard);
    intent.state_bytes = missing_state_bytes(parameter, chosen.rule, &partition);
    intent.scratch_bytes = 0;
    return intent;
  }

  /// The sizes depend only on parameters that all ranks must have, so they are the same on all.
  [[nodiscard]] Room room(const Graph& graph) const {
    std::size_t bytes = 0;
    std::size_t scratch = 0;
    const auto count = [&](const ParameterImpl& parameter) {
      const ShardingStrategy chosen = strategy(parameter);
      if (chosen.sharding != Sharding::Frozen)
        bytes += parameter.shape().elements() * size_of(computed(parameter.type));
      if (chosen.has_rule()) scratch = std::max(scratch, chosen.intent.scratch_bytes);
    };
    for (const auto& parameter : listed) count(*parameter);
    for (const Vertex& vertex : graph.vertices) {
      if (listed.empty() && vertex.updated) count(vertex.parameter());
    }
    return {Buckets<D>::chunk_bytes_for(bytes, group.size), scratch};
  }

  [[nodiscard]] UpdateBuffers update_buffers(const Graph& graph) const override {
    const Room needed = room(graph);
    return {Buckets<D>::bytes_for(needed.chunk_bytes, group.size) + needed.scratch_bytes,
            "buckets for the other ranks"};
  }

 private:
  const AnyUpdatePolicy& inner_;
};

}  // namespace slimgrad::detail
