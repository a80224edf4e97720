#pragma once

#include <cstddef>
#include <span>

#include "slimgrad/graph/op.hpp"
#include "slimgrad/schedule/save_policy.hpp"
#include "slimgrad/schedule/update_policy.hpp"

namespace slimgrad::detail {

/// An input of a vertex, or a root of the pass.
struct Link {
  int from = 0;
  const Layout* layout = nullptr;
  bool gradient = false;  // Whether a gradient flows back along it.
  Needs needs{};
};

/// A node's part in one pass.
struct Vertex {
  Node* node = nullptr;
  std::size_t bytes = 0;
  int first_link = 0;
  int link_count = 0;

  bool resident = false;  // Its value is there, or is a Fill, before the pass starts.
  bool gradient = false;  // The pass computes its gradient.
  bool root = false;      // Its value outlives the pass.
  bool effect = false;    // It has an effect to commit.
  bool updated = false;   // A parameter that is handed to the update policy.
  update::Intent intent{};
  save::Place place = save::Place::Keep;

  [[nodiscard]] Op& op() const { return static_cast<Op&>(*node); }
  [[nodiscard]] Slot& slot() const { return static_cast<Slot&>(*node); }
  [[nodiscard]] bool is_parameter() const { return node->kind == Node::Kind::Parameter; }
};

/// The part of the lazy graph that one pass runs, in order of construction and with aliases resolved.
/// When training, the first root is the loss.
struct Graph {
  List<Vertex> vertices;
  List<Link> links;
  List<Link> roots;
  bool training = false;

  [[nodiscard]] int size() const { return vertices.size(); }

  [[nodiscard]] std::span<const Link> inputs(int vertex) const {
    return {links.begin() + vertices[vertex].first_link, static_cast<std::size_t>(vertices[vertex].link_count)};
  }

  [[nodiscard]] std::span<Link> inputs(int vertex) {
    return {links.begin() + vertices[vertex].first_link, static_cast<std::size_t>(vertices[vertex].link_count)};
  }

  [[nodiscard]] Index index_of(const Link& link) const { return &link - links.begin(); }

  [[nodiscard]] bool covers_all(const Link& link) const {
    return link.layout->shape.elements() == vertices[link.from].node->shape().elements();
  }

  /// What `vertex` reads to produce the gradient of input `only`, or of all if that is -1.
  [[nodiscard]] Needs backward_needs(int vertex, int only) const {
    Needs all;
    for (const Link& link : only < 0 ? inputs(vertex) : inputs(vertex).subspan(only, 1)) {
      if (!link.gradient) continue;
      all.inputs |= link.needs.inputs;
      all.output = all.output || link.needs.output;
    }
    return all;
  }

  template <std::invocable<int> Visit>
  void for_each_backward_read(int vertex, int only, Visit visit) const {
    const Needs needs = backward_needs(vertex, only);
    for (int i = 0; i < vertices[vertex].link_count; ++i) {
      if ((needs.inputs & input_bit(i)) != 0) visit(inputs(vertex)[i].from);
    }
    if (needs.output) visit(vertex);
  }
};

}  // namespace slimgrad::detail
