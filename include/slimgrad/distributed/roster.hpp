#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "slimgrad/distributed/agreement.hpp"
#include "slimgrad/distributed/inner_policy.hpp"

namespace slimgrad::detail {

/// The parameters of one rank's step, and what it claims of each. A parameter has no name of its own, so it is known by
/// its place in the policy's lists or, failing that, by when it was constructed.
template <Device D>
class Roster {
 public:
  struct Entry {
    Slot* slot;
    Treatment treatment;
  };

  std::vector<Entry> entries;  // The members first.
  Claims claims;               // One for each.

  Roster(const Graph& graph, const Schedule& schedule, const InnerPolicy<D>& policy) : policy_(policy) {
    for (const auto& slot : policy.listed) enrol(*slot, true);
    for (const Vertex& vertex : graph.vertices) {
      if (vertex.updated) enrol(vertex.slot(), true).has_gradient = true;
    }
    for (const Step& step : schedule.steps) {
      if (step.action == Action::Update || step.action == Action::BeginUpdate)
        take_turn(graph.vertices[step.vertex].slot());
    }
    for (int v = 0; v < graph.size(); ++v) {
      const Vertex& vertex = graph.vertices[v];
      if (vertex.is_parameter()) take_turn(vertex.slot());  // It may be read until the end.
      if (vertex.chain >= 0) note_slabs(graph, v);
      List<Node*> statistics;
      if (vertex.effect) vertex.op().list_effect_targets(statistics);
      for (Node* statistic : statistics) enrol(static_cast<Slot&>(*statistic), false).moves = true;
    }
  }

  [[nodiscard]] int index_of(std::int64_t name) const { return named_.at(name); }

  [[nodiscard]] std::uint64_t digest() const {
    Digest all;
    for (const Claim& claim : claims) {
      all.add(claim.name, claim.signature, claim.slabs, claim.edits, claim.known_as, claim.turn,
              claim.is_member * 8 + claim.has_gradient * 4 + claim.moves * 2 + claim.unsure);
    }
    return all.value;
  }

 private:
  static constexpr std::int64_t listed_names = std::int64_t{1} << 62;

  Claim& enrol(Slot& slot, bool is_member) {
    const auto [found, is_new] = indices_.try_emplace(&slot, claims.size());
    if (!is_new) return claims[found->second];
    const Treatment& treated =
        entries.emplace_back(Entry{&slot, is_member ? policy_.treatment(slot) : Treatment()}).treatment;
    Digest signature;
    signature.add(slot.shape())
        .add(static_cast<int>(slot.type), static_cast<int>(treated.way), treated.intent.keeps_gradient);
    if (treated.has_rule()) {
      const OptimizerState& state = slot.state;
      signature.add(treated.rule).add(treated.state.size(), state.buffers.size());
      if (!state.buffers.empty()) signature.add(state.steps, state.share.ranks, state.share.first);
    }
    const bool is_listed = is_member && !policy_.listed.empty();
    const std::int64_t name =
        is_listed ? listed_names + std::ssize(claims) : slot.birth.ordinal() - entries[0].slot->birth.ordinal();
    named_[name] = found->second;
    const Agreed& agreed = slot.agreed;
    const bool is_known = agreed.team == &policy_.team;

    const std::uint64_t changes = slot.version - agreed.version;
    // Statistics that steps outside the team have moved are averaged, like those that this one moves.
    const bool has_moved = is_known && slot.statistic && changes > 0 && changes == slot.edits - agreed.edits;
    return claims.emplace_back(Claim{.name = name,
                                     .signature = signature.value,
                                     .edits = slot.edits,
                                     .known_as = is_known ? agreed.name : 0,
                                     .is_member = is_member,
                                     .moves = has_moved,
                                     .unsure = !is_known || (changes > 0 && !has_moved)});
  }

  void take_turn(Slot& slot) {
    Claim& claim = enrol(slot, false);
    if (claim.turn < 0) claim.turn = turns_++;
  }

  /// The weights of one chain take turns slab by slab, so each digest covers them all.
  void note_slabs(const Graph& graph, int v) {
    const Chain& chain = graph.chains[graph.vertices[v].chain];
    Digest slabs;
    slabs.add(chain.width, chain.slab, chain.workers);
    std::vector<Claim*> streamed;
    for (int m = 0; m < chain.member_count; ++m) {
      for (const Strand& strand : graph.strands_of(graph.members[chain.first_member + m])) {
        if (!strand.streamed) continue;
        streamed.push_back(&enrol(graph.vertices[graph.inputs(v)[strand.input].from].slot(), true));
        slabs.add(in_memory_order(*strand.layout).shape)
            .add(strand.layout->strides[strand.axis], streamed.back()->name);
      }
    }
    for (Claim* claim : streamed) claim->slabs = slabs.value | 1;
  }

  const InnerPolicy<D>& policy_;
  std::unordered_map<const Slot*, int> indices_;
  std::unordered_map<std::int64_t, int> named_;
  std::int32_t turns_ = 0;
};

}  // namespace slimgrad::detail
