#pragma once

// Inference that carries a state reads each value from the one before. Their recipes would hold every input that it has
// ever seen, for a backward pass that cannot come while the weights are frozen.

#include <algorithm>
#include <span>
#include <vector>

#include "slimgrad/detail/graph/alias.hpp"
#include "slimgrad/detail/graph/parameter_impl.hpp"
#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/plan/node_queue.hpp"

namespace slimgrad::detail {

/// Shorter runs keep their recipes, for programs that look at a few values and then unfreeze a layer.
inline constexpr std::uint8_t reads_before_dropping = 8;

/// Drops the recipe of `root` unless a gradient could flow from it to a trainable parameter. The search ends at earlier
/// roots, so a run of any length takes linear time.
[[gnu::cold, gnu::noinline]] inline void drop_recipe_if_frozen(Node& root) {
  std::vector<Edge> parameters;
  NodeQueue queue;
  List<const Edge*> followed;
  for (Node* node = &root; node != nullptr;) {
    const Node* const reached = node->kind == Node::Kind::Parameter ? node : node->kept_for;
    if (reached != nullptr && static_cast<const ParameterImpl*>(reached)->trainable) {
      root.kept_for = reached;
      return;
    }
    for (const Edge& input : node->inputs) {
      if (!node->follows_parameter || !input.node->follows_parameter) continue;
      queue.push(*input.node, followed.size());
      followed.push_back(&input);
    }
    node = queue.next();
    const Edge* edge = nullptr;
    while (node != nullptr && queue.next() == node) edge = followed[queue.pop().link];
    if (edge != nullptr && node->kind == Node::Kind::Parameter) parameters.push_back(*edge);
  }
  root.drop_recipe(std::move(parameters));
}

/// Call this when a pass has given the roots their values. A run that `grad` has been used on may be asked again for
/// the values that the roots were read from. While the user holds those, it is cut there and not at the roots.
inline void limit_history(const Graph& graph, std::span<const Edge> roots) {
  const auto cut = [](Node& node) {
    if (node.reads == reads_before_dropping && node.kind == Node::Kind::Op && !node.is_dropped && !node.is_lender)
      drop_recipe_if_frozen(node);
  };
  int longest_run = 0;
  bool are_held = true;
  bool is_differentiated = false;
  for (const Vertex& vertex : graph.vertices) {
    const Node& node = *vertex.node;
    if (!vertex.resident || node.reads == 0) continue;
    longest_run = std::max<int>(longest_run, node.reads);
    are_held = are_held && node.kind == Node::Kind::Op && node.is_held();
    is_differentiated = is_differentiated || node.is_differentiated;
  }
  const bool lags = is_differentiated && are_held;
  // Oldest first, since a cut may destroy what is behind it.
  for (int v = 0; lags && v < graph.size(); ++v) {
    if (graph.vertices[v].resident) cut(*graph.vertices[v].node);
  }
  for (const Edge& root : roots) {
    Node& node = *root.node;
    const bool is_detach = node.kind == Node::Kind::Alias && !static_cast<const Alias&>(node).passes_gradient;
    if (node.is_leaf() || is_detach || node.reads > 0) continue;
    node.reads = static_cast<std::uint8_t>(std::min<int>(longest_run + 1, reads_before_dropping));
    node.is_differentiated = is_differentiated;
    if (!lags) cut(node);
  }
}

}  // namespace slimgrad::detail
