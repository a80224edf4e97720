#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <span>
#include <vector>

#include "slimgrad/graph/alias.hpp"
#include "slimgrad/schedule/graph.hpp"

// Turns the nodes behind some Tensors into a Graph. It writes nothing into data nodes, which threads may share.

namespace slimgrad::detail {

class Tracer {
 public:
  /// `extra` are parameters to update even if no root leads to them.
  template <std::invocable<const Slot&> Intend>
  static Graph trace(std::span<const Edge> roots, bool training, const Slots& extra, Intend intend) {
    Tracer tracer(roots, training, extra);
    tracer.find_gradients(intend);
    return tracer.finish();
  }

 private:
  /// A node waiting to be visited, and the link that leads to it.
  struct Visit {
    std::uint64_t sequence;
    Node* node;
    int link;

    friend bool operator<(const Visit& a, const Visit& b) { return a.sequence < b.sequence; }
  };

  // Taking the newest node first reaches every node after all its readers, with no recursion and no visited set.
  Tracer(std::span<const Edge> roots, bool training, const Slots& extra) : root_count_(static_cast<int>(roots.size())) {
    constexpr int usual_size = 8;
    graph_.training = training;
    graph_.vertices.reserve(usual_size);
    graph_.links.reserve(usual_size);
    queue_.reserve(usual_size);
    for (int i = 0; i < root_count_; ++i) follow_root(roots[i], training && i == 0);
    for (const auto& slot : extra) enqueue(*slot, {});
    while (!queue_.empty()) {
      Node& node = *queue_.front().node;
      Vertex vertex{.node = &node, .bytes = node.bytes(), .first_link = static_cast<int>(graph_.links.size())};
      for (; !queue_.empty() && queue_.front().node == &node; queue_.pop_back()) {
        Link& link = graph_.links[queue_.front().link];
        link.from = graph_.size();
        vertex.gradient = vertex.gradient || link.gradient;
        std::pop_heap(queue_.begin(), queue_.end());
      }
      vertex.gradient = vertex.gradient && node.follows_parameter;
      vertex.resident = node.is_leaf() || node.value;
      if (!node.is_leaf() && (!vertex.resident || vertex.gradient)) {
        vertex.link_count = static_cast<int>(node.inputs.size());
        for (int i = 0; i < vertex.link_count; ++i) {
          follow(node.inputs[i], vertex.gradient ? vertex.op().needs(i) : no_gradient);
        }
      }
      graph_.vertices.push_back(vertex);
    }
  }

  void enqueue(Node& node, const Link& link) {
    queue_.push_back({node.sequence, &node, static_cast<int>(graph_.links.size())});
    std::push_heap(queue_.begin(), queue_.end());
    graph_.links.push_back(link);
  }

  /// The edge behind any aliases. One that holds a copy is used as it is, unless a gradient has to pass.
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
    if (node.kind == Node::Kind::Parameter && static_cast<Slot&>(node).version != target.version) {
      stale_links_.push_back(static_cast<int>(graph_.links.size()));
    }
    enqueue(node, {.layout = &edge.layout, .gradient = gradient, .needs = needs});
  }

  /// A parameter will change, so a root that is an alias of one runs as an op, and makes a copy.
  void follow_root(const Edge& edge, bool gradient) {
    bool passes = gradient;
    if (resolve(edge, passes).node->kind != Node::Kind::Parameter) return follow(edge, {.differentiable = gradient});
    enqueue(*edge.node, {.layout = &edge.layout, .gradient = gradient});
  }

  /// Narrows the gradients from all that the loss reaches to those that lead to a wanted parameter.
  template <std::invocable<const Slot&> Intend>
  void find_gradients(Intend intend) {
    for (int v = graph_.size() - 1; v >= 0; --v) {
      Vertex& vertex = graph_.vertices[v];
      if (vertex.is_parameter()) {
        const bool stored = graph_.training && vertex.slot().gradient;
        if (vertex.gradient || stored) vertex.intent = intend(vertex.slot());
        vertex.gradient = vertex.gradient && vertex.intent.wanted;
        vertex.updated = vertex.gradient || (stored && vertex.intent.wanted);
        continue;
      }
      vertex.gradient = false;
      for (Link& link : graph_.inputs(v)) {
        link.gradient = link.gradient && graph_.vertices[link.from].gradient;
        vertex.gradient = vertex.gradient || link.gradient;
      }
    }
  }

  /// Drops what lies behind a value that has been read and needs no gradient, and puts the rest in forward order.
  Graph finish() {
    std::vector<int> position(graph_.size(), -1);
    Graph result{.vertices = {}, .links = {}, .roots = {}, .training = graph_.training};
    result.roots.assign(graph_.links.begin(), graph_.links.begin() + root_count_);
    for (const Link& root : result.roots) position[root.from] = 0;
    for (int v = 0; v < graph_.size(); ++v) {
      Vertex& vertex = graph_.vertices[v];
      if (vertex.updated) position[v] = 0;
      if (position[v] < 0 || (vertex.resident && !vertex.gradient)) vertex.link_count = 0;
      for (const Link& link : graph_.inputs(v)) position[link.from] = 0;
      if (!stale_links_.empty()) check_versions(v);
    }
    result.vertices.reserve(graph_.vertices.size());
    result.links.reserve(graph_.links.size());
    for (int v = graph_.size() - 1; v >= 0; --v) {
      if (position[v] < 0) continue;
      position[v] = result.size();
      Vertex& vertex = result.vertices.emplace_back(graph_.vertices[v]);
      vertex.first_link = static_cast<int>(result.links.size());
      vertex.effect = !vertex.resident && vertex.op().has_effect();
      for (const Link& link : graph_.inputs(v)) result.links.emplace_back(link).from = position[link.from];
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
    const auto stale = std::lower_bound(stale_links_.begin(), stale_links_.end(), vertex.first_link);
    if (stale == stale_links_.end() || *stale >= vertex.first_link + vertex.link_count) return;
    fail<StaleError>(vertex.op().traits.name, ": it reads a parameter of shape ",
                     graph_.vertices[graph_.links[*stale].from].node->shape(),
                     " that has changed since this Tensor was built. Build the Tensor again, or have it computed before ",
                     "the update with sg::keeping(loss, tensor) or sg::compute(tensor); pass it through sg::detach to ",
                     "use it in a later loss");
  }

  int root_count_;
  Graph graph_;  // Newest first, until finish().
  std::vector<Visit> queue_;
  std::vector<int> stale_links_;
};

}  // namespace slimgrad::detail
