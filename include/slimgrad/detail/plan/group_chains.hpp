#pragma once

#include <utility>

#include "slimgrad/detail/plan/find_chains.hpp"
#include "slimgrad/detail/plan/select_rows.hpp"
#include "slimgrad/detail/plan/split_sources.hpp"
#include "slimgrad/detail/plan/tied_tables.hpp"

namespace slimgrad::detail {

/// Rewrites a graph so that each chain is one vertex, and marks the parameters whose gradients are streamed: handed to
/// the update slab by slab, and never whole. The save policy has no say in this, which is why it cannot change the
/// numbers.
class ChainGrouper {
 public:
  static void rewrite(Graph& graph, const SlabLimits& limits, List<Refusal>* refusals = nullptr) {
    if (anomaly_mode() != nullptr) return;  // Every value must be whole, to be checked.
    const ChainFinder finder(graph, limits, true);
    const List<int> lookups = count_lookups(graph);
    bool has_parts = false;
    for (int v = 0; v < graph.size(); ++v) {
      Vertex& vertex = graph.vertices[v];
      vertex.tied = lookups[v] > 0 && finder.readers(v) == lookups[v] + 1 && !vertex.staged;
      // Streaming saves nothing if the parameter already stores a whole gradient.
      vertex.intent.takes_slabs = vertex.intent.takes_slabs && vertex.gradient &&
                                  (finder.readers(v) == 1 || vertex.tied) && !vertex.root &&
                                  !vertex.parameter().has_gradient();
      has_parts = has_parts || finder.is_read_in_parts(v);
    }
    if (has_parts) {
      graph = SourceSplitter::rewrite(graph, finder);
      merge_found(graph, ChainFinder(graph, limits, false), limits, refusals);
    } else {
      merge_found(graph, finder, limits, refusals);
    }
    for (int v = 0; v < graph.size(); ++v) {
      if (graph.vertices[v].link_count > 0) split_into_groups(graph, v, limits);
      if (graph.vertices[v].chain < 0 && graph.vertices[v].link_count > 0) split_large_product(graph, v, limits);
      if (graph.vertices[v].chain < 0 && graph.vertices[v].gradient) stream_alone(graph, v, limits);
    }
    link_lookups(graph);
  }

 private:
  ChainGrouper(Graph& graph, const ChainFinder& finder, const SlabLimits& limits)
      : old_(graph), finder_(finder), limits_(limits), graph_(graph.successor()), position_(graph.size()) {}

  static void merge_found(Graph& graph, const ChainFinder& finder, const SlabLimits& limits, List<Refusal>* refusals) {
    for (int i = 0; refusals != nullptr && i < finder.refusals().size(); ++i) refusals->push_back(finder.refusals()[i]);
    if (finder.found_any()) graph = ChainGrouper(graph, finder, limits).merge_chains();
  }

  [[gnu::cold]] Graph merge_chains() {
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

  int add_vertex(int old, int first_link) { return graph_.add_vertex(old_.vertices[old], first_link); }

  /// An intermediate that is expensive to recompute stays in the graph as a vertex, so that the save policy may store
  /// it.
  [[gnu::cold]] void add_chain(int sink) {
    Chain chain{.first_member = graph_.members.size(), .width = finder_.width_of(sink), .slab = finder_.slab_of(sink)};
    chain.traits.name = old_.vertices[sink].op().traits.name;
    const int first_link = graph_.links.size();
    InputSet only_readers = 0;
    for (int v = finder_.first_member(sink), done = -1; done != sink; done = v, v = finder_.next_member(v)) {
      Op& op = old_.vertices[v].op();
      Member member{.op = &op, .first_operand = graph_.operands.size(), .operand_count = old_.vertices[v].link_count};
      for (int input = 0; input < member.operand_count; ++input) {
        const Link& link = old_.inputs(v)[input];
        ChainOperand& operand = add_operand(graph_, link, op, v == sink ? Cut::Terms : Cut::Result, input);
        if (finder_.chain_of(link.from) == sink) {
          operand.member = position_[link.from];
        } else {
          operand.input = add_link(link) - first_link;
          if (finder_.readers(link.from) == 1) only_readers |= input_bit(operand.input);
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
    stream_weights(graph_, position_[sink], chain);
    const std::span<const Link> inputs = graph_.inputs(position_[sink]);
    plan_row_selection(graph_, chain, inputs, limits_, [&](int input) {
      const Vertex& from = graph_.vertices[inputs[input].from];
      return (only_readers & input_bit(input)) != 0 && !(from.is_parameter() && from.parameter().gradient);
    });
    attach(graph_, position_[sink], chain, limits_);
  }

  static ChainOperand& add_operand(Graph& graph, const Link& link, const Op& op, Cut cut, int input) {
    return graph.operands.push_back({.axis = op.cut_axis(cut, input),
                                     .layout = link.layout,
                                     .gradient = link.gradient,
                                     .needs = link.needs,
                                     .parts = op.uncut_gradient(cut, input)});
  }

  [[gnu::cold]] static void attach(Graph& graph, int v, Chain chain, const SlabLimits& limits) {
    SlabLayout::arrange(graph, chain, graph.inputs(v), limits);
    graph.vertices[v].chain = graph.chains.size();
    graph.chains.push_back(chain);
  }

  /// The second run of a chain with a deferred gradient reads all its weights, so then no other can be streamed.
  [[gnu::cold]] static void stream_weights(Graph& graph, int v, Chain& chain) {
    const std::span<ChainOperand> operands(graph.operands.begin() + graph.members[chain.first_member].first_operand,
                                           graph.operands.end());
    for (const bool tied : {true, false}) {
      for (ChainOperand& operand : operands) {
        if (operand.input < 0 || chain.deferred >= 0) continue;
        const Link& link = graph.inputs(v)[operand.input];
        if (graph.vertices[link.from].tied != tied || (tied && !is_worth_deferring(graph, v, link, operand.axis)))
          continue;
        operand.streamed = try_streaming(graph, v, link, operand.axis, chain.slab);
        if (operand.streamed && tied) chain.deferred = operand.input;
      }
    }
  }

  /// Makes a chain of one op, all of whose inputs are the chain's.
  [[gnu::cold]] static void add_single_member(Graph& graph, int v, Cut cut) {
    Op& op = graph.vertices[v].op();
    graph.members.push_back(
        {.op = &op, .first_operand = graph.operands.size(), .operand_count = graph.vertices[v].link_count});
    for (int input = 0; input < graph.vertices[v].link_count; ++input)
      add_operand(graph, graph.inputs(v)[input], op, cut, input).input = input;
  }

  /// An op on groups of rows always runs a group at a time.
  static void split_into_groups(Graph& graph, int v, const SlabLimits& limits) {
    const Op& op = graph.vertices[v].op();
    if (op.group_length() == 0) return;
    Chain chain{.first_member = graph.members.size(),
                .member_count = 1,
                .last_cut = Cut::Groups,
                .width = graph.inputs(v)[1].layout->shape[0],
                .slab = op.group_length()};
    chain.traits = {.name = op.traits.name, .cost = op.traits.cost};
    add_single_member(graph, v, chain.last_cut);
    stream_weights(graph, v, chain);
    attach(graph, v, chain, limits);
  }

  /// A product with a large weight runs in slabs by itself, wherever that weight is, so that it need never be whole in
  /// memory. The slabs are runs of the weight if the op allows that.
  static void split_large_product(Graph& graph, int v, const SlabLimits& limits) {
    const Op& op = graph.vertices[v].op();
    for (int input = 0; op.traits.weights >> input != 0; ++input) {
      const Link& link = graph.inputs(v)[input];
      if ((op.traits.weights & input_bit(input)) == 0 || !graph.vertices[link.from].is_parameter()) continue;
      const Layout& layout = *link.layout;
      if (bytes_of(op.type, layout.shape.elements()) <= static_cast<std::size_t>(2 * limits.most_bytes)) continue;
      const bool by_result =
          op.traits.columns == Columns::Source && (!op.traits.reduces_columns || layout.strides[1] > layout.strides[0]);
      Chain chain{
          .first_member = graph.members.size(), .member_count = 1, .last_cut = by_result ? Cut::Result : Cut::Terms};
      const int axis = op.cut_axis(chain.last_cut, input);
      chain.width = layout.shape[axis];
      chain.slab = widest_slab(limits, column_bytes(layout.shape, axis, op.type));
      if (chain.slab >= chain.width) return;
      chain.traits = {.name = op.traits.name, .cost = op.traits.cost};
      add_single_member(graph, v, chain.last_cut);
      stream_weights(graph, v, chain);
      return attach(graph, v, chain, limits);
    }
  }

  /// A weight that takes slabs has one reader, so `v` has several links to it only if those are its parts, of equal
  /// size.
  [[gnu::cold]] static bool try_streaming(Graph& graph, int v, const Link& link, int axis, Index slab) {
    Vertex& weight = graph.vertices[link.from];
    const Index elements = weight.node->shape().elements();
    Index covered = 0;
    for (const Link& part : graph.inputs(v))
      covered += part.from == link.from && part.gradient ? part.layout->shape.elements() : 0;
    if (axis == uncut || !weight.intent.takes_slabs || covered != elements) return false;
    // In memory a slab is a run of elements, or one for each position of the axes outside the cut.
    const Index step = link.layout->strides[axis];
    const Index period = step * link.layout->shape[axis];
    const Index grain = weight.intent.grain;
    weight.streamed = step * slab % grain == 0 && (period % grain == 0 || period == elements);
    weight.collects = weight.parameter().is_remote() && period != link.layout->shape.elements();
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
      if (!from.intent.takes_slabs || from.tied || from.bytes <= saved) continue;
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
    // Each slab of an embedding's rows goes through all the ids, so those slabs are large.
    if (op.traits.looks_up_rows && shape[0] > chain.width) {
      const Index slab = widest_slab(limits, column_bytes(shape, 0, op.type));
      if (slab < shape[0] && ceil_div(shape[0], slab) * op.shape()[0] <= shape.elements() / 4) {
        chain.last_cut = Cut::Terms;
        chain.width = shape[0];
        chain.slab = slab;
      }
    }
    if (chain.width <= chain.slab ||
        !try_streaming(graph, v, links[chosen], op.cut_axis(chain.last_cut, chosen), chain.slab))
      return;
    add_single_member(graph, v, chain.last_cut);
    for (ChainOperand& operand : std::span(graph.operands.end() - links.size(), links.size()))
      operand.gradient = operand.streamed = operand.input == chosen;
    attach(graph, v, chain, limits);
  }

  const Graph& old_;
  const ChainFinder& finder_;
  SlabLimits limits_;
  Graph graph_;
  List<int> position_;  // Each old vertex's index in the new graph, or among the members of its chain.
};

}  // namespace slimgrad::detail
