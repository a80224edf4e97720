#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

#include "slimgrad/detail/core/digest.hpp"
#include "slimgrad/detail/plan/simulate.hpp"

namespace slimgrad::detail {

/// A digest of all that scheduling and memory simulation read from a graph.
[[gnu::cold]] inline Digest fingerprint_of(const Graph& graph) {
  Digest digest;
  const auto bits = [](std::initializer_list<bool> flags) {
    unsigned all = 0;
    for (const bool flag : flags) all = all << 1U | (flag ? 1U : 0U);
    return all;
  };
  digest.add(graph.update_buffers.bytes, tally_at_start(graph).live(), tally_at_start(graph).growth(),
             graph.roots[0].from);
  for (int v = 0; v < graph.size(); ++v) {
    const Vertex& vertex = graph.vertices[v];
    const UpdateIntent& intent = vertex.intent;
    digest.add(vertex.bytes, vertex.link_count, vertex.chain, vertex.deferred_to, static_cast<int>(vertex.node->type),
               bits({vertex.resident, vertex.gradient, vertex.root, vertex.effect, vertex.intermediate, vertex.updated,
                     vertex.streamed, vertex.collects, vertex.staged, vertex.upcast,
                     vertex.is_parameter() && vertex.parameter().gradient, intent.keeps_gradient, intent.only_stores}));
    if (vertex.resident) {
      digest.add(intent.state_bytes, intent.scratch_bytes + intent.window_bytes, vertex.rows,
                 vertex.is_parameter() ? vertex.parameter().rows.bytes() : 0);
      continue;
    }
    const Traits& traits = graph.traits(v);
    digest.add(static_cast<int>(vertex.place), vertex.tier, std::bit_cast<std::uint64_t>(traits.cost),
               traits.forward_scratch, traits.backward_scratch, traits.in_place, traits.gradient_over_value,
               bits({traits.cheap, traits.separate_gradients}));
    for (const Link& link : graph.inputs(v)) {
      digest.add(link.from, link.window < 0 ? 0 : graph.windows[link.window].bytes(), link.needs.inputs,
                 link.layout->shape.elements(), bits({link.gradient, link.needs.output, link.layout->is_dense()}));
    }
  }
  for (const SaveTag* store : graph.stores) digest.add(std::bit_cast<std::uint64_t>(store->cost_per_byte));
  for (const Chain& chain : graph.chains)
    digest.add(chain.member_count, chain.only_input, chain.deferred, chain.traits.backward_scratch);
  for (const Member& member : graph.members)
    digest.add(member.operand_count, member.intermediate, std::bit_cast<std::uint64_t>(member.op->traits.cost));
  for (const ChainOperand& operand : graph.operands)
    digest.add(operand.member, operand.input, operand.needs.inputs, bits({operand.gradient, operand.needs.output}));
  return digest;
}

}  // namespace slimgrad::detail
