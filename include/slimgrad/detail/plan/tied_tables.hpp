#pragma once

// A language model's head is often tied to its embedding. The head comes first in backward and the embedding last, so
// the head's share of the gradient would be whole all that time. It is deferred to the embedding's turn instead.

#include <cstddef>
#include <utility>

#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

inline bool is_lookup(const Graph& graph, int v) {
  const Vertex& vertex = graph.vertices[v];
  if (vertex.resident || !vertex.op().traits.looks_up_rows) return false;
  const Link& table = graph.inputs(v)[0];
  return table.gradient && graph.vertices[table.from].is_parameter() &&
         *table.layout == graph.vertices[table.from].node->layout;
}

/// For each vertex, how many embeddings read it before any other op does.
inline List<int> count_lookups(const Graph& graph) {
  List<int> counts(graph.size());
  List<bool> has_other_reader(graph.size());
  for (int v = 0; v < graph.size(); ++v) {
    const bool looks_up = is_lookup(graph, v);
    if (looks_up && !has_other_reader[graph.inputs(v)[0].from]) ++counts[graph.inputs(v)[0].from];
    for (const Link& link : graph.inputs(v).subspan(looks_up ? 1 : 0)) has_other_reader[link.from] = true;
  }
  return counts;
}

/// Whether the chain at `v` reads the table by slabs of its rows, and would hold less until the embedding's turn than
/// the table's gradient takes. What the save policy keeps inside the chain does not count, since it can be recomputed.
[[gnu::cold]] inline bool is_worth_deferring(const Graph& graph, int v, const Link& table, int axis) {
  const Vertex& weight = graph.vertices[table.from];
  const Layout& whole = weight.node->layout;
  if (!table.gradient || axis == uncut || graph.vertices[v].op().group_length() > 0 ||
      *table.layout != (axis == 0 ? whole : whole.transposed(0, 1)))
    return false;
  std::size_t held = 2 * graph.vertices[v].bytes;
  for (const Link& link : graph.inputs(v)) {
    const Vertex& from = graph.vertices[link.from];
    if (link.from != table.from && !from.intermediate && (!from.resident || from.gradient)) held += from.bytes;
  }
  return held < weight.bytes;
}

/// Lists, at each chain with a deferred gradient, the embeddings that it waits for.
inline void link_lookups(Graph& graph) {
  for (int v = 0; !graph.chains.empty() && v < graph.size(); ++v) {
    Vertex& head = graph.vertices[v];
    if (head.chain < 0 || graph.chains[head.chain].deferred < 0) continue;
    const int table = graph.inputs(v)[graph.chains[head.chain].deferred].from;
    for (int lookup = table; lookup < v; ++lookup) {
      if (!is_lookup(graph, lookup) || graph.inputs(lookup)[0].from != table) continue;
      graph.vertices[lookup].deferred_to = v;
      graph.vertices[lookup].next_lookup = std::exchange(head.next_lookup, lookup);
    }
  }
}

}  // namespace slimgrad::detail
