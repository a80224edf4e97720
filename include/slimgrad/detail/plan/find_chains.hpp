#pragma once

#include <algorithm>
#include <cstdint>

#include "slimgrad/detail/plan/slab_layout.hpp"

namespace slimgrad::detail {

/// Why ops that lead from one matmul to another (or to a loss) do not run in slabs.
struct Refusal {
  enum class Why : std::uint8_t { TooFewColumns, Taken, OtherReader, Kept, NotColumnwise, View, TooLong };

  Why why;
  const Op* sink;
  const Op* culprit;
};

/// Whether the op of `v` reads that input by slabs of its last axis.
inline bool reads_columns(const Graph& graph, int v, Cut cut, int input) {
  const int axis = graph.vertices[v].op().cut_axis(cut, input);
  return axis != uncut && axis == graph.inputs(v)[input].layout->shape.rank() - 1;
}

/// The first input whose columns a sink reduces.
inline const Link& reduced_input(const Graph& graph, int sink) {
  int input = 0;
  while (!reads_columns(graph, sink, Cut::Terms, input)) ++input;
  return graph.inputs(sink)[input];
}

/// Finds the groups of ops that can run in slabs. Each grows backwards from a sink (an op that reduces over the
/// columns), and takes in every op that works column by column and that nothing else reads.
class ChainFinder {
 public:
  static constexpr int no_chain = -1;

  /// With `allows_parts`, a chain may read a source by parts of its columns. It can run only once that has been split.
  ChainFinder(const Graph& graph, const SlabLimits& limits, bool allows_parts)
      : graph_(graph), limits_(limits), allows_parts_(allows_parts), states_(graph.size()) {
    List<int> sinks;
    for (int v = 0; v < graph.size(); ++v) {
      const Vertex& vertex = graph.vertices[v];
      for (const Link& link : graph.inputs(v)) ++states_[link.from].readers;
      if (vertex.resident) continue;
      const Traits& traits = vertex.op().traits;
      bool is_sink = false;
      for (int input = 0; traits.reduces_columns && input < (traits.weights != 0 ? 1 : vertex.link_count); ++input)
        is_sink = is_sink ||
                  (states_[graph.inputs(v)[input].from].follows_source && reads_columns(graph, v, Cut::Terms, input));
      if (is_sink && !reads_few_rows(v)) states_[sinks.push_back(v)].width = reduced_input(graph, v).layout->shape[-1];
      states_[v].follows_source = traits.columns == Columns::Source;
      for (const Link& link : graph.inputs(v)) states_[v].follows_source |= states_[link.from].follows_source;
    }
    // A matmul can end one chain or start another, and the wider chain saves more.
    heap_sort(sinks, [this](int a, int b) { return width_of(a) != width_of(b) ? width_of(a) > width_of(b) : a < b; });
    for (const int sink : sinks) try_sink(sink);
  }

  /// The sink of the chain that `v` belongs to.
  [[nodiscard]] int chain_of(int v) const { return states_[v].sink; }

  /// The next member of the same chain, in forward order, starting from the sink's `first_member`.
  [[nodiscard]] int next_member(int v) const { return states_[v].next; }
  [[nodiscard]] int first_member(int sink) const { return states_[sink].next; }

  [[nodiscard]] Index slab_of(int sink) const { return states_[sink].slab; }
  [[nodiscard]] Index width_of(int sink) const { return states_[sink].width; }

  /// Whether `v` is a source that its chain reads by parts.
  [[nodiscard]] bool is_read_in_parts(int v) const {
    const int sink = chain_of(v);
    return sink != no_chain && sink != v && op(v).shape()[-1] != width_of(sink);
  }
  [[nodiscard]] int readers(int v) const { return states_[v].readers; }
  [[nodiscard]] bool found_any() const { return found_any_; }
  [[nodiscard]] const List<Refusal>& refusals() const { return refusals_; }

 private:
  using Why = Refusal::Why;

  struct State {
    int readers = 0;
    int column_readers = 0;  // Members that read it slab by slab.
    bool follows_source = false;
    int sink = no_chain;
    int next = -1;
    Index slab = 0;
    Index width = 0;
  };

  [[nodiscard]] const Op& op(int v) const { return graph_.vertices[v].op(); }

  /// Inference on a few rows, as in generating text, has no large value to save. Its time goes to reading weights,
  /// which is fastest in whole rows.
  [[nodiscard]] bool reads_few_rows(int sink) const {
    if (graph_.training || op(sink).traits.weights == 0 || forced_tile_length() > 0) return false;
    const Shape& input = reduced_input(graph_, sink).layout->shape;
    return input.elements() <= std::min<Index>(4 * input[-1], limits_.bytes);
  }

  void refuse(Why why, int culprit) {
    if (refusal_.culprit == nullptr && states_[culprit].follows_source) refusal_ = {why, refusal_.sink, &op(culprit)};
  }

  [[gnu::cold]] void try_sink(int sink) {
    refusal_ = {Why::TooFewColumns, &op(sink), nullptr};
    members_.clear();
    members_.push_back(sink);
    const bool taken = states_[sink].sink != no_chain;
    if (!taken) {
      grow(sink);
      prune(sink);
    }
    const Index slab = slab_width(limits_, largest_column(sink), common_column(sink));
    const bool too_few = width_of(sink) < 2 * slab;
    if (taken) {
      refusals_.push_back({too_few ? Why::TooFewColumns : Why::Taken, &op(sink), &op(sink)});
      return;
    }
    if (members_.size() > 1 && !too_few && fits()) {
      for (int i = 0; i < members_.size(); ++i) states_[members_[i]].next = members_[(i + 1) % members_.size()];
      states_[sink].slab = slab;
      found_any_ = true;
    } else {
      for (const int v : members_) states_[v].sink = no_chain;
      if (too_few || members_.size() > 1)
        refusal_ = {too_few ? Why::TooFewColumns : Why::TooLong, &op(sink), &op(sink)};
    }
    if (refusal_.culprit != nullptr) refusals_.push_back(refusal_);
  }

  /// Leaves the candidates in `members_`. An op joins when the last of its readers has.
  void grow(int sink) {
    List<int> touched;
    for (int i = 0; i < members_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      const int v = members_[i];
      for (int input = 0; input < graph_.vertices[v].link_count; ++input) {
        const Link& link = graph_.inputs(v)[input];
        const int axis = op(v).cut_axis(v == sink ? Cut::Terms : Cut::Result, input);
        if (axis == uncut || graph_.vertices[link.from].resident || !can_join(link, axis, width_of(sink))) continue;
        touched.push_back(link.from);
        if (++states_[link.from].column_readers == states_[link.from].readers) members_.push_back(link.from);
      }
    }
    for (const int v : touched) {
      if (states_[v].column_readers < states_[v].readers) refuse(Why::OtherReader, v);
    }
    for (const int v : touched) states_[v].column_readers = 0;
  }

  bool can_join(const Link& link, int axis, Index width) {
    const Vertex& from = graph_.vertices[link.from];
    const Shape& shape = from.node->shape();
    const bool may_be_part = allows_parts_ && from.op().traits.columns == Columns::Source;
    const bool same_columns = axis == link.layout->shape.rank() - 1 && shape.rank() > 0 &&
                              link.layout->shape[-1] == width && (shape[-1] == width || may_be_part) &&
                              lies_in_rows(*link.layout, shape[-1]) && link.layout->offset % shape[-1] % width == 0;
    if (from.op().traits.columns == Columns::None) {
      refuse(Why::NotColumnwise, link.from);
    } else if (!same_columns) {
      refuse(Why::View, link.from);
    } else if (from.root) {
      refuse(Why::Kept, link.from);
    } else if (states_[link.from].sink != no_chain) {
      refuse(Why::Taken, link.from);
    } else {
      return true;
    }
    return false;
  }

  /// Keeps, in forward order, the sources (Columns::Source) and what is computed from them. The rest is computed whole,
  /// as usual.
  void prune(int sink) {
    heap_sort(members_, [](int a, int b) { return a < b; });
    List<int> kept;
    for (const int v : members_) {
      bool stays = v == sink || op(v).traits.columns == Columns::Source;
      for (const Link& link : graph_.inputs(v)) stays = stays || states_[link.from].sink == sink;
      if (stays) states_[kept.push_back(v)].sink = sink;
    }
    members_ = std::move(kept);
  }

  [[nodiscard]] Index largest_column(int sink) const {
    Index largest = 0;
    for (const int v : members_) {
      for (int input = 0; input < graph_.vertices[v].link_count; ++input) {
        const int axis = op(v).cut_axis(v == sink ? Cut::Terms : Cut::Result, input);
        if (axis != uncut)
          largest = std::max(largest, column_bytes(graph_.inputs(v)[input].layout->shape, axis, op(v).type));
      }
      // Its readers may see only some of its rows.
      if (v != sink) largest = std::max(largest, column_bytes(op(v).shape(), -1, op(v).type));
    }
    return largest;
  }

  [[nodiscard]] Index common_column(int sink) const {
    Index common = 0;
    for (const int v : members_) {
      if (v != sink) common = std::gcd(common, column_bytes(op(v).shape(), -1, op(v).type));
    }
    return common;
  }

  /// Whether the chain is within max_chain_size. A member may need an input for its saved value, besides its inputs
  /// from outside the chain.
  [[nodiscard]] bool fits() const {
    int inputs = 0;
    for (const int v : members_) {
      inputs += op(v).traits.cheap ? 0 : 1;
      for (const Link& link : graph_.inputs(v)) inputs += states_[link.from].sink == states_[v].sink ? 0 : 1;
    }
    return std::max(inputs, members_.size()) <= max_chain_size;
  }

  const Graph& graph_;
  SlabLimits limits_;
  bool allows_parts_;
  List<State> states_;
  List<int> members_;
  Refusal refusal_{};
  List<Refusal> refusals_;
  bool found_any_ = false;
};

}  // namespace slimgrad::detail
