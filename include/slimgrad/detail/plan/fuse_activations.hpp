#pragma once

#include <utility>

#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// Makes one op of an activation and the op before it, where that op offers to and nothing else reads it. Save policies
/// have no say in this, which is why they cannot change the numbers.
class ActivationFuser {
 public:
  static void rewrite(Graph& graph) {
    for (int v = 0; v < graph.size(); ++v) {
      if (may_fuse(graph, v)) return fuse_all(graph);
    }
  }

 private:
  /// DetectAnomaly checks the two separately.
  static bool may_fuse(const Graph& graph, int v) {
    if (graph.vertices[v].link_count != 1 || !graph.vertices[v].op().traits.is_activation) return false;
    const Link& link = graph.inputs(v)[0];
    const Vertex& from = graph.vertices[link.from];
    return !from.resident && !from.root && from.op().traits.takes_activation && link.layout->is_dense() &&
           graph.covers_all(link) && anomaly_mode() == nullptr;
  }

  [[gnu::cold]] static void fuse_all(Graph& old) {
    List<int> readers(old.size());
    List<bool> is_taken_in(old.size());
    for (const Link& link : old.links) ++readers[link.from];
    for (int v = 0; v < old.size(); ++v) {
      if (may_fuse(old, v) && readers[old.inputs(v)[0].from] == 1) is_taken_in[old.inputs(v)[0].from] = true;
    }
    Graph graph = old.successor();
    List<int> position(old.size());
    for (int v = 0; v < old.size(); ++v) {
      if (is_taken_in[v]) continue;
      Vertex vertex = old.vertices[v];
      const int first = vertex.link_count == 1 && is_taken_in[old.inputs(v)[0].from] ? old.inputs(v)[0].from : v;
      const int first_link = graph.links.size();
      for (const Link& link : old.inputs(first)) graph.links.push_back(link).from = position[link.from];
      if (first != v) {
        Op& fused = join(graph, old.vertices[first].op(), vertex.op());
        vertex.node = &fused;
        for (int i = first_link; i < graph.links.size(); ++i) graph.links[i].needs = fused.needs(i - first_link);
      }
      position[v] = graph.add_vertex(vertex, first_link);
    }
    for (const Link& root : old.roots) graph.roots.push_back(root).from = position[root.from];
    old = std::move(graph);
  }

  static Op& join(Graph& graph, Op& first, Op& activation) {
    const Edge edge = first.fused_with(activation);
    Op& fused = static_cast<Op&>(*edge.node);
    fused.save_tag = activation.save_tag;
    graph.made.push_back(edge.node);
    graph.replaced.push_back(&first);
    graph.replaced.push_back(&activation);
    return fused;
  }
};

}  // namespace slimgrad::detail
