#pragma once

#include <utility>

#include "slimgrad/detail/plan/find_chains.hpp"

namespace slimgrad::detail {

/// Rewrites a graph so that each chain is one vertex, and marks the parameters whose gradients are streamed: handed to
/// the update slab by slab, and never whole. The save policy has no say in this, which is why it cannot change the
/// numbers.
class ChainGrouper {
 public:
  static void rewrite(Graph& graph, const SlabLimits& limits, List<Refusal>* refusals = nullptr) {
    if (anomaly_mode() != nullptr) return;  // Every value must be whole, to be checked.
    const ChainFinder finder(graph, limits);
    for (int i = 0; refusals != nullptr && i < finder.refusals().size(); ++i) refusals->push_back(finder.refusals()[i]);
    for (int v = 0; v < graph.size(); ++v) {
      Vertex& vertex = graph.vertices[v];
      // Streaming saves nothing if the parameter already stores a whole gradient.
      vertex.intent.takes_slabs = vertex.intent.takes_slabs && vertex.gradient && finder.readers(v) == 1 &&
                                  !vertex.root && !vertex.parameter().gradient;
    }
    if (finder.found_any()) graph = ChainGrouper(graph, finder, limits).merge_chains();
    for (int v = 0; v < graph.size(); ++v) {
      if (graph.vertices[v].chain < 0 && graph.vertices[v].gradient) stream_alone(graph, v, limits);
    }
  }

 private:
  ChainGrouper(const Graph& graph, const ChainFinder& finder, const SlabLimits& limits)
      : old_(graph), finder_(finder), limits_(limits), position_(graph.size()) {}

  [[gnu::cold]] Graph merge_chains() {
    graph_.training = old_.training;
    for (int v = 0; v < old_.size(); ++v) {
      if (finder_.chain_of(v) == v) add_chain(v);
      if (finder_.chain_of(v) != ChainFinder::no_chain) continue;
      const int first_link = graph_.links.size();
      for (const Link& link : old_.inputs(v)) add_link(link);
      position_[v] = add_vertex(v, first_link);
    }
    for (const Link& root : old_.roots) graph_.roots.push_back(root).from = position_[root.from];
    return std::move(graph_);
  }

  int add_link(const Link& link) {
    graph_.links.push_back(link).from = position_[link.from];
    return graph_.links.size() - 1;
  }

  int add_vertex(int old, int first_link) {
    Vertex& vertex = graph_.vertices.push_back(old_.vertices[old]);
    vertex.first_link = first_link;
    vertex.link_count = graph_.links.size() - first_link;
    return graph_.size() - 1;
  }

  /// An intermediate that is expensive to recompute stays in the graph as a vertex, so that the save policy may store
  /// it.
  [[gnu::cold]] void add_chain(int sink) {
    Chain chain{.first_member = graph_.members.size(), .width = finder_.width_of(sink), .slab = finder_.slab_of(sink)};
    chain.traits.name = old_.vertices[sink].op().traits.name;
    const int first_link = graph_.links.size();
    for (int v = finder_.first_member(sink), done = -1; done != sink; done = v, v = finder_.next_member(v)) {
      Op& op = old_.vertices[v].op();
      Member member{.op = &op, .first_operand = graph_.operands.size(), .operand_count = old_.vertices[v].link_count};
      for (int input = 0; input < member.operand_count; ++input) {
        const Link& link = old_.inputs(v)[input];
        ChainOperand& operand = add_operand(graph_, link, op.cut_axis(v == sink ? Cut::Terms : Cut::Result, input));
        if (finder_.chain_of(link.from) == sink) {
          operand.member = position_[link.from];
        } else {
          operand.input = add_link(link) - first_link;
          operand.streamed = try_streaming(graph_, graph_.links[first_link + operand.input], operand.axis, chain.slab);
        }
      }
      if (v != sink && !op.traits.cheap) {
        const int intermediate = add_vertex(v, graph_.links.size());
        graph_.vertices[intermediate].intermediate = true;
        graph_.vertices[intermediate].gradient = false;
        member.intermediate = graph_.links.size() - first_link;
        graph_.links.push_back({.from = intermediate, .layout = &op.layout});
      }
      chain.traits.cost += op.traits.cost;
      position_[v] = chain.member_count++;
      graph_.members.push_back(member);
    }
    position_[sink] = add_vertex(sink, first_link);
    attach(graph_, position_[sink], chain, limits_);
  }

  static ChainOperand& add_operand(Graph& graph, const Link& link, int axis) {
    return graph.operands.push_back(
        {.axis = axis, .layout = link.layout, .gradient = link.gradient, .needs = link.needs});
  }

  [[gnu::cold]] static void attach(Graph& graph, int v, Chain chain, const SlabLimits& limits) {
    SlabLayout::arrange(graph, chain, graph.inputs(v), limits);
    graph.vertices[v].chain = graph.chains.size();
    graph.chains.push_back(chain);
  }

  [[gnu::cold]] static bool try_streaming(Graph& graph, const Link& link, int axis, Index slab) {
    Vertex& weight = graph.vertices[link.from];
    if (axis == uncut || !weight.intent.takes_slabs || !graph.covers_all(link)) return false;
    // In memory a slab is a run of elements, or one for each position of the axes outside the cut.
    const Index step = link.layout->strides[axis];
    const Index period = step * link.layout->shape[axis];
    const Index grain = weight.intent.grain;
    weight.streamed = step * slab % grain == 0 && (period % grain == 0 || period == link.layout->shape.elements());
    return weight.streamed;
  }

  /// Outside a chain, an op can still stream its largest weight's gradient in slabs.
  static void stream_alone(Graph& graph, int v, const SlabLimits& limits) {
    const std::span<const Link> links = graph.inputs(v);
    int chosen = -1;
    std::size_t saved = 0;
    std::size_t added = 0;  // The update must wait for the other gradients, which are then live beside the operands.
    for (int input = 0; input < std::ssize(links); ++input) {
      const Vertex& from = graph.vertices[links[input].from];
      if (from.gradient && links[input].gradient && !from.is_parameter()) added += from.bytes;
      if (!from.intent.takes_slabs || from.bytes <= saved) continue;
      saved = from.bytes;
      chosen = input;
    }
    if (chosen < 0 || added > saved) return;
    Op& op = graph.vertices[v].op();
    if (!op.traits.separate_gradients) return;

    Chain chain{.first_member = graph.members.size(), .member_count = 1, .only_input = chosen};
    const Shape& shape = links[chosen].layout->shape;
    for (const Cut cut : {Cut::Result, Cut::Terms}) {
      const bool can = cut == Cut::Result ? op.traits.columns != Columns::None : op.traits.reduces_columns;
      const int axis = can ? op.cut_axis(cut, chosen) : uncut;
      if (axis == uncut || shape[axis] <= chain.width) continue;
      chain.last_cut = cut;
      chain.width = shape[axis];
      chain.slab = slab_width(limits, column_bytes(shape, axis, op.type));
    }
    if (chain.width <= chain.slab ||
        !try_streaming(graph, links[chosen], op.cut_axis(chain.last_cut, chosen), chain.slab))
      return;
    graph.members.push_back(
        {.op = &op, .first_operand = graph.operands.size(), .operand_count = static_cast<int>(links.size())});
    for (int input = 0; input < std::ssize(links); ++input) {
      ChainOperand& operand = add_operand(graph, links[input], op.cut_axis(chain.last_cut, input));
      operand.input = input;
      operand.gradient = operand.streamed = input == chosen;
    }
    attach(graph, v, chain, limits);
  }

  const Graph& old_;
  const ChainFinder& finder_;
  SlabLimits limits_;
  Graph graph_;
  List<int> position_;  // Each old vertex's index in the new graph, or among the members of its chain.
};

}  // namespace slimgrad::detail
