// A chain has one sink. Where several ops reduce the same wide value, such as a loss, an entropy and an accuracy over
// one head, they become one op, whose result holds theirs end to end.
#pragma once

#include <algorithm>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/plan/find_chains.hpp"
#include "slimgrad/detail/plan/stand_in.hpp"

namespace slimgrad::detail {

/// Its inputs are those of each sink in turn.
class JoinedSinks final : public Op {
 public:
  struct Part {
    const Op* op;
    int first_input;
    Layout place;  // Of its result.

    [[nodiscard]] Operand within(Operand whole) const {
      whole.layout = &place;
      return whole;
    }
  };

  [[gnu::cold]] JoinedSinks(std::vector<Part> parts, Index elements)
      : Op(parts[0].op->type, Shape(elements), {.name = parts[0].op->traits.name, .reduces_columns = true},
           std::vector(parts[0].op->inputs)),
        parts_(std::move(parts)) {
    for (const Part& part : parts_) {
      traits.cost += part.op->traits.cost;
      traits.forward_scratch = std::max(traits.forward_scratch, part.op->traits.forward_scratch);
      traits.backward_scratch = std::max(traits.backward_scratch, part.op->traits.backward_scratch);
    }
  }

  [[nodiscard]] const Layout& place_of(int part) const { return parts_[part].place; }

  void forward(const Call& call) const override {
    for (const Part& part : parts_) part.op->forward(call_of(part, call));
  }

  void backward(const Call& call) const override {
    for (const Part& part : parts_) {
      const Call own = call_of(part, call);
      if (std::ranges::any_of(own.inputs, [](const Operand& input) { return input.gradient != nullptr; }))
        part.op->backward(own);
    }
  }

  void merge(const Call& call) const override {
    for (const Part& part : parts_) {
      const Operand terms = part.within(call.inputs[0]);
      part.op->merge({.inputs = {&terms, 1}, .result = part.within(call.result)});
    }
  }

  void finish(const Call& call) const override {
    for (const Part& part : parts_) part.op->finish({.inputs = {}, .result = part.within(call.result)});
  }

  [[nodiscard]] int cut_axis(Cut cut, int input) const override {
    std::size_t i = parts_.size() - 1;
    while (parts_[i].first_input > input) --i;
    return parts_[i].op->cut_axis(cut, input - parts_[i].first_input);
  }

 private:
  static Call call_of(const Part& part, Call call) {
    call.inputs = call.inputs.subspan(part.first_input, part.op->inputs.size());
    call.result = part.within(call.result);
    return call;
  }

  std::vector<Part> parts_;
};

/// Copies one sink's result out of the joined one.
template <Device D>
class SinkResult final : public Op {
 public:
  explicit SinkResult(const Op& sink)
      : Op(sink.type, sink.shape(), {.name = sink.traits.name, .cost = cost_of_passes(sink.shape(), 2), .cheap = true},
           {}) {}

  void forward(const Call& call) const override {
    with_computed(type, [&]<Real T>(T) { copy<T, D>(shape(), call.input<T>(0), call.output<T>()); });
  }

  void backward(const Call& call) const override {
    with_computed(type, [&]<Real T>(T) { copy<T, D>(shape(), call.output_gradient<T>(), call.input_gradient<T>(0)); });
  }
};

template <Device D>
class SinkJoiner {
 public:
  static void rewrite(Graph& graph) {
    int sinks = 0;
    for (int v = 0; v < graph.size(); ++v) sinks += is_wide_sink(graph, v) ? 1 : 0;
    if (sinks < 2 || anomaly_mode() != nullptr) return;
    SinkJoiner joiner(graph);
    if (joiner.find_groups()) graph = joiner.join_groups();
  }

 private:
  static constexpr int none = -1;

  /// A group is some sources, what is computed from them column by column, and the sinks that read those.
  struct State {
    int leader = none;  // Another vertex of its group, or itself if it stands for the group.
    bool is_sink = false;
    int next_sink = none;
    int position = none;  // In the new graph.
    // Only in the vertex that stands for a group.
    bool is_refused = false;
    int first_sink = none;
    int inputs = 0;
  };

  explicit SinkJoiner(Graph& graph) : old_(graph), states_(graph.size()) {}

  static bool is_wide_sink(const Graph& graph, int v) {
    const Vertex& vertex = graph.vertices[v];
    if (vertex.resident || !vertex.op().traits.reduces_columns || vertex.op().traits.weights != 0) return false;
    const Link& link = reduced_input(graph, v);
    const Shape& shape = link.layout->shape;
    return shape[-1] >= 2 * slab_width(Backend<D>::slab_limits(), column_bytes(shape, -1, vertex.node->type));
  }

  int group_of(int v) {
    while (states_[v].leader != v) v = states_[v].leader = states_[states_[v].leader].leader;
    return v;
  }

  [[nodiscard]] bool is_wide(int v) const { return states_[v].leader != none && !states_[v].is_sink; }

  /// Only a group whose wide values nothing else reads can become a chain.
  [[gnu::cold]] bool find_groups() {
    List<int> read_otherwise;
    for (int v = 0; v < old_.size(); ++v) {
      if (old_.vertices[v].resident) continue;
      const Columns columns = old_.vertices[v].op().traits.columns;
      states_[v].is_sink = is_wide_sink(old_, v);
      if (columns == Columns::Source) states_[v].leader = v;
      for (int input = 0; input < old_.vertices[v].link_count; ++input) {
        const int from = old_.inputs(v)[input].from;
        if (!is_wide(from)) continue;
        if ((states_[v].is_sink || columns == Columns::Local) &&
            reads_columns(old_, v, states_[v].is_sink ? Cut::Terms : Cut::Result, input)) {
          states_[states_[v].leader == none ? v : group_of(v)].leader = group_of(from);
        } else {
          read_otherwise.push_back(from);
        }
      }
      if (is_wide(v) && old_.vertices[v].root) read_otherwise.push_back(v);
    }
    for (const int v : read_otherwise) states_[group_of(v)].is_refused = true;
    for (int v = old_.size() - 1; v >= 0; --v) {
      if (states_[v].is_sink && states_[v].leader != none) enlist(v);
    }
    bool found = false;
    for (int v = 0; v < old_.size(); ++v) found = found || is_joined(v);
    return found;
  }

  void enlist(int sink) {
    State& group = states_[group_of(sink)];
    const int other = states_[sink].next_sink = std::exchange(group.first_sink, sink);
    group.inputs += old_.vertices[sink].link_count;
    group.is_refused = group.is_refused || group.inputs > max_column_inputs ||
                       (other != none &&
                        (old_.vertices[sink].node->type != old_.vertices[other].node->type ||
                         reduced_input(old_, sink).layout->shape[-1] != reduced_input(old_, other).layout->shape[-1]));
  }

  bool is_joined(int v) {
    if (!states_[v].is_sink || states_[v].leader == none) return false;
    const State& group = states_[group_of(v)];
    return !group.is_refused && states_[group.first_sink].next_sink != none;
  }

  /// Vertices keep their order, except that the readers of a sink wait until its whole group can run.
  [[gnu::cold]] Graph join_groups() {
    graph_ = old_.successor();
    for (int v = 0; v < old_.size(); ++v) {
      if (!try_adding(v)) {
        waiting_.push_back(v);
      } else if (is_joined(v)) {
        add_waiting();
      }
    }
    // Sinks that depend on each other's results cannot be joined.
    for (add_waiting(); !waiting_.empty(); add_waiting()) states_[group_of(waiting_[0])].is_refused = true;
    for (const Link& root : old_.roots) graph_.roots.push_back(root).from = states_[root.from].position;
    return std::move(graph_);
  }

  [[gnu::cold]] void add_waiting() {
    for (int before = -1; std::exchange(before, graph_.size()) != graph_.size();) {
      List<int> still;
      for (const int v : waiting_) {
        if (!try_adding(v)) still.push_back(v);
      }
      waiting_ = std::move(still);
    }
  }

  [[gnu::cold]] bool try_adding(int v) {
    if (states_[v].position != none) return true;
    List<int> together(1, is_joined(v) ? states_[group_of(v)].first_sink : v);
    while (is_joined(v) && states_[together.end()[-1]].next_sink != none)
      together.push_back(states_[together.end()[-1]].next_sink);
    for (const int each : together) {
      for (const Link& link : old_.inputs(each)) {
        if (states_[link.from].position == none) return false;
      }
    }
    const int first_link = graph_.links.size();
    for (const int each : together) {
      for (const Link& link : old_.inputs(each)) graph_.links.push_back(link).from = states_[link.from].position;
    }
    if (together.size() > 1) {
      add_joined(together, first_link);
    } else {
      states_[v].position = graph_.add_vertex(old_.vertices[v], first_link);
    }
    return true;
  }

  [[gnu::cold]] void add_joined(const List<int>& sinks, int first_link) {
    std::vector<JoinedSinks::Part> parts;
    Index elements = 0;
    int inputs = 0;
    Vertex model;
    for (const int sink : sinks) {
      const Vertex& vertex = old_.vertices[sink];
      parts.push_back({&vertex.op(), inputs, vertex.node->layout});
      parts.back().place.offset = std::exchange(elements, elements + vertex.node->shape().elements());
      for (int i = 0; i < vertex.link_count; ++i) {
        InputSet& needed = graph_.links[first_link + inputs + i].needs.inputs;
        needed = (needed & (input_bit(vertex.link_count) - 1)) << inputs;
      }
      inputs += vertex.link_count;
      model.gradient = model.gradient || vertex.gradient;
    }
    auto& joined = make_stand_in<JoinedSinks>(graph_, old_.vertices[sinks[0]].op(), std::move(parts), elements);
    const int position = graph_.add_vertex(vertex_of(joined, model), first_link);
    for (int i = 0; i < sinks.size(); ++i) {
      const Vertex& vertex = old_.vertices[sinks[i]];
      Op& result = make_stand_in<SinkResult<D>>(graph_, vertex.op(), vertex.op());
      graph_.links.push_back({.from = position, .layout = &joined.place_of(i), .gradient = vertex.gradient});
      states_[sinks[i]].position = graph_.add_vertex(vertex_of(result, vertex), graph_.links.size() - 1);
    }
  }

  Graph& old_;
  List<State> states_;
  Graph graph_;
  List<int> waiting_;
};

}  // namespace slimgrad::detail
