#pragma once

#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// Adding a term to a low-precision gradient rounds it, and once the sum is 256 times the term, it stops growing. So
/// where terms are many, the op makes each in scratch, and the executor adds it with stochastic rounding. That is so
/// for a value with many readers, and for a parameter's stored gradient, which may have taken any number of
/// micro-batches.
inline void stage_gradients(Graph& graph) {
  constexpr int most_rounded_to_nearest = 8;  // Their errors stay under 1% together.
  List<int> terms(graph.size());
  for (const Link& link : graph.links) terms[link.from] += link.gradient ? 1 : 0;
  for (int v = 0; v < graph.size(); ++v) {
    Vertex& vertex = graph.vertices[v];
    if (!is_low_precision(vertex.node->type) || vertex.is_sparse()) continue;
    const bool stored = vertex.is_parameter() && vertex.parameter().gradient;
    vertex.upcast =
        stored ? vertex.parameter().gradient_type() != vertex.node->type : vertex.gradient && vertex.intent.upcasts;
    vertex.staged = stored || vertex.upcast || terms[v] > most_rounded_to_nearest;
  }
}

}  // namespace slimgrad::detail
