#pragma once

#include <bit>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "slimgrad/detail/distributed/reduction_order.hpp"
#include "slimgrad/detail/distributed/sharded_policy.hpp"
#include "slimgrad/detail/distributed/sync_state.hpp"

namespace slimgrad::detail {

/// The parameters of one rank's step, and a ParameterInfo for each. A parameter has no name of its own, so it is known
/// by its place in the policy's lists or, failing that, by when it was constructed.
template <Device D>
class ParameterTable {
 public:
  struct Entry {
    ParameterImpl* parameter;
    ShardingStrategy strategy;
  };

  std::vector<Entry> entries;  // The required ones first.
  ParameterInfos infos;        // One for each entry.

  ParameterTable(const Graph& graph, const Schedule& schedule, const ShardedPolicy<D>& policy) : policy_(policy) {
    for (const auto& parameter : policy.listed) enrol(*parameter, true);
    for (const Vertex& vertex : graph.vertices) {
      if (vertex.updated) enrol(vertex.parameter(), true).has_gradient = true;
    }
    for (const Instruction& instruction : schedule.instructions) {
      if (instruction.action == Action::Update || instruction.action == Action::BeginUpdate)
        take_turn(graph.vertices[instruction.vertex].parameter());
    }
    for (int v = 0; v < graph.size(); ++v) {
      const Vertex& vertex = graph.vertices[v];
      if (vertex.is_parameter()) take_turn(vertex.parameter());  // It may be read until the end.
      if (vertex.chain >= 0) note_slabs(graph, v);
      List<Node*> statistics;
      if (vertex.effect) vertex.op().list_effect_targets(statistics);
      for (Node* statistic : statistics) enrol(static_cast<ParameterImpl&>(*statistic), false).moves = true;
    }
  }

  [[nodiscard]] int index_of(std::int64_t name) const { return named_.at(name); }

  [[nodiscard]] std::uint64_t digest() const {
    Digest all;
    for (const ParameterInfo& info : infos) {
      all.add(info.name, info.signature, info.slabs, info.edits, info.known_as, info.turn,
              info.is_required * 8 + info.has_gradient * 4 + info.moves * 2 + info.may_differ);
    }
    return all.value;
  }

 private:
  static constexpr std::int64_t listed_names = std::int64_t{1} << 62;

  ParameterInfo& enrol(ParameterImpl& parameter, bool is_required) {
    const auto [found, is_new] = indices_.try_emplace(&parameter, infos.size());
    if (!is_new) return infos[found->second];
    const ShardingStrategy& chosen =
        entries.emplace_back(Entry{&parameter, is_required ? policy_.strategy(parameter) : ShardingStrategy()})
            .strategy;
    Digest signature;
    signature.add(parameter.shape())
        .add(static_cast<int>(parameter.type), static_cast<int>(chosen.sharding), chosen.intent.keeps_gradient,
             std::bit_cast<std::uint64_t>(parameter.alpha));
    if (chosen.has_rule()) {
      const OptimizerState& state = parameter.state;
      signature.add(chosen.rule.name).add(chosen.rule.state.size(), state.buffers.size());
      if (!state.buffers.empty()) signature.add(state.steps, shard_of(state).ranks, shard_of(state).first);
    }
    const bool is_listed = is_required && !policy_.listed.empty();
    const std::int64_t name =
        is_listed ? listed_names + std::ssize(infos) : parameter.id.ordinal() - entries[0].parameter->id.ordinal();
    named_[name] = found->second;
    const SyncState sync = sync_state_of(parameter);
    const bool is_known = sync.group == &policy_.group;

    const std::uint64_t changes = parameter.version - sync.version;
    // Running statistics that steps outside the process group have changed are averaged, like those that this step
    // changes.
    const bool has_moved = is_known && parameter.statistic && changes > 0 && changes == parameter.edits - sync.edits;
    return infos.emplace_back(ParameterInfo{.name = name,
                                            .signature = signature.value,
                                            .edits = parameter.edits,
                                            .known_as = is_known ? sync.name : 0,
                                            .is_required = is_required,
                                            .moves = has_moved,
                                            .may_differ = !is_known || (changes > 0 && !has_moved)});
  }

  void take_turn(ParameterImpl& parameter) {
    ParameterInfo& info = enrol(parameter, false);
    if (info.turn < 0) info.turn = turns_++;
  }

  /// The slabs of one chain's weights are sent interleaved, so each weight's digest covers them all.
  void note_slabs(const Graph& graph, int v) {
    const Chain& chain = graph.chains[graph.vertices[v].chain];
    Digest slabs;
    slabs.add(chain.width, chain.slab, chain.workers);
    std::vector<ParameterInfo*> streamed;
    for (int m = 0; m < chain.member_count; ++m) {
      for (const ChainOperand& operand : graph.operands_of(graph.members[chain.first_member + m])) {
        if (!operand.streamed) continue;
        streamed.push_back(&enrol(graph.vertices[graph.inputs(v)[operand.input].from].parameter(), true));
        slabs.add(in_memory_order(*operand.layout).shape)
            .add(operand.layout->strides[operand.axis], streamed.back()->name);
      }
    }
    for (ParameterInfo* info : streamed) info->slabs = slabs.value | 1;
  }

  const ShardedPolicy<D>& policy_;
  std::unordered_map<const ParameterImpl*, int> indices_;
  std::unordered_map<std::int64_t, int> named_;
  std::int32_t turns_ = 0;
};

}  // namespace slimgrad::detail
