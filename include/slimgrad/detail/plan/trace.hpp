#pragma once

#include <algorithm>
#include <span>

#include "slimgrad/detail/graph/alias.hpp"
#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/plan/node_queue.hpp"

// Turns the nodes behind some Tensors into a Graph. It writes nothing into data nodes, which threads may share.

namespace slimgrad::detail {

class Tracer {
 public:
  using Intend = FunctionRef<UpdateIntent(const ParameterImpl&)>;

  /// `extra` are parameters to update even if no root leads to them.
  static Graph trace(std::span<const Edge> roots, bool training, const ParameterImpls& extra, Intend intend) {
    Tracer tracer(roots, training, extra);
    tracer.find_gradients(intend);
    return tracer.finish();
  }

 private:
  Tracer(std::span<const Edge> roots, bool training, const ParameterImpls& extra)
      : root_count_(static_cast<int>(roots.size())) {
    graph_.training = training;
    for (int i = 0; i < root_count_; ++i) follow_root(roots[i], training && i == 0);
    for (const auto& parameter : extra) enqueue(*parameter, {});
    while (!queue_.empty()) {
      Node& node = *queue_.next();
      Vertex vertex{.node = &node, .bytes = node.bytes(), .first_link = graph_.links.size()};
      while (queue_.next() == &node) {
        Link& link = graph_.links[queue_.pop().link];
        link.from = graph_.size();
        vertex.gradient = vertex.gradient || link.gradient;
      }
      vertex.gradient = vertex.gradient && node.follows_parameter;
      vertex.resident = node.is_leaf() || node.value;
      if (!node.is_leaf() && (!vertex.resident || vertex.gradient)) {
        vertex.link_count = static_cast<int>(node.inputs.size());
        for (int i = 0; i < vertex.link_count; ++i) {
          follow(node.inputs[i], node.is_dropped ? Needs{} : vertex.gradient ? vertex.op().needs(i) : no_gradient);
        }
      }
      graph_.vertices.push_back(vertex);
    }
  }

  void enqueue(Node& node, const Link& link) {
    queue_.push(node, graph_.links.size());
    graph_.links.push_back(link);
  }

  /// The edge behind any aliases. An alias that already holds a copy is used as it is, unless a gradient has to pass.
  static const Edge& resolve(const Edge& start, bool& gradient) {
    const Edge* edge = &start;
    while (edge->node->kind == Node::Kind::Alias) {
      auto& alias = static_cast<Alias&>(*edge->node);
      alias.settle();
      gradient = gradient && alias.passes_gradient;
      if (alias.value) break;
      edge = alias.inputs.data();
    }
    return *edge;
  }

  void follow(const Edge& edge, const Needs& needs) {
    bool gradient = needs.differentiable;
    const Edge& target = resolve(edge, gradient);
    Node& node = *target.node;
    if (node.kind == Node::Kind::Parameter && static_cast<ParameterImpl&>(node).version != target.version) {
      stale_links_.push_back(graph_.links.size());
    }
    enqueue(node, {.layout = &edge.layout, .gradient = gradient, .needs = needs});
  }

  /// A parameter will change, so a root that is an alias of one runs as an op, and makes a copy.
  void follow_root(const Edge& edge, bool gradient) {
    bool passes = gradient;
    if (resolve(edge, passes).node->kind != Node::Kind::Parameter) return follow(edge, {.differentiable = gradient});
    enqueue(*edge.node, {.layout = &edge.layout, .gradient = gradient});
  }

  /// Prunes the gradients from all that the loss reaches to those that lead to a wanted parameter.
  void find_gradients(Intend intend) {
    for (int v = graph_.size() - 1; v >= 0; --v) {
      Vertex& vertex = graph_.vertices[v];
      if (vertex.is_parameter()) {
        const bool stored = graph_.training && vertex.parameter().has_gradient();
        if (vertex.gradient || stored) vertex.intent = intend(vertex.parameter());
        vertex.gradient = vertex.gradient && vertex.intent.wanted;
        vertex.updated = vertex.gradient || (stored && vertex.intent.wanted);
        continue;
      }
      vertex.gradient = false;
      for (Link& link : graph_.inputs(v)) {
        link.gradient = link.gradient && graph_.vertices[link.from].gradient;
        vertex.gradient = vertex.gradient || link.gradient;
      }
      if (vertex.gradient && vertex.op().traits.form == Form::Final) refuse_second_derivative(vertex.op());
      if (vertex.gradient && vertex.node->is_dropped) {
        fail<StaleError>(vertex.op().traits.name,
                         ": this Tensor has no recipe any more, because it ended a long run of reads ",
                         "while all its parameters were frozen, and now one is trainable. Build it again, or pass it "
                         "through sg::detach");
      }
    }
  }

  /// Puts the graph in forward order. A value that has already been read is computed again if it needs a gradient;
  /// otherwise the nodes behind it are dropped.
  Graph finish() {
    List<int> position(graph_.size(), -1);
    Graph result;
    result.training = graph_.training;
    for (int i = 0; i < root_count_; ++i) position[result.roots.push_back(graph_.links[i]).from] = 0;
    for (int v = 0; v < graph_.size(); ++v) {
      Vertex& vertex = graph_.vertices[v];
      if (vertex.updated) position[v] = 0;
      if (vertex.gradient && !vertex.node->is_leaf()) vertex.resident = false;
      if (position[v] < 0 || vertex.resident) vertex.link_count = 0;
      for (const Link& link : graph_.inputs(v)) position[link.from] = 0;
      if (!stale_links_.empty()) check_versions(v);
    }
    for (int v = graph_.size() - 1; v >= 0; --v) {
      if (position[v] < 0) continue;
      position[v] = result.size();
      Vertex& vertex = result.vertices.push_back(graph_.vertices[v]);
      vertex.first_link = result.links.size();
      vertex.effect = !vertex.resident && vertex.op().has_effect();
      for (const Link& link : graph_.inputs(v)) result.links.push_back(link).from = position[link.from];
    }
    for (Link& root : result.roots) {
      root.from = position[root.from];
      root.gradient = root.gradient && result.vertices[root.from].gradient;
      result.vertices[root.from].root = true;
    }
    return result;
  }

  void check_versions(int v) const {
    const Vertex& vertex = graph_.vertices[v];
    const int* stale = std::lower_bound(stale_links_.begin(), stale_links_.end(), vertex.first_link);
    if (stale == stale_links_.end() || *stale >= vertex.first_link + vertex.link_count) return;
    fail<StaleError>(
        vertex.op().traits.name, ": it reads a parameter of shape ",
        graph_.vertices[graph_.links[*stale].from].node->shape(),
        " that has changed since this Tensor was built. Build the Tensor again, or have it computed before ",
        "the update with sg::keeping(loss, tensor) or sg::compute(tensor); pass it through sg::detach to ",
        "use it in a later loss");
  }

  int root_count_;
  Graph graph_;  // Newest first, until finish().
  NodeQueue queue_;
  List<int> stale_links_;
};

}  // namespace slimgrad::detail
