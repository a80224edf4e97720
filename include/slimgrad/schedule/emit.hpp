#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "slimgrad/schedule/step.hpp"

namespace slimgrad::detail {

/// Lists the work of a pass: forward, then backward with whatever it has to redo. Frees and updates come later.
class Emitter {
 public:
  static void emit(const Graph& graph, Schedule& schedule) {
    Emitter emitter(graph, schedule);
    emitter.forward();
    if (graph.training) emitter.backward();
    for (int v = 0; v < graph.size(); ++v) {
      if (graph.vertices[v].effect) emitter.add(Action::Commit, v);
    }
  }

 private:
  struct State {
    bool has_value = true;
    bool has_gradient = false;
    int writers = 0;  // In the step being emitted.
  };

  Emitter(const Graph& graph, Schedule& schedule) : graph_(graph), schedule_(schedule), states_(graph.size()) {
    schedule.writes = List<Write>(graph.links.size());
    for (int v = 0; v < graph.size(); ++v) {
      const Vertex& vertex = graph.vertices[v];
      states_[v].has_gradient = vertex.is_parameter() && !schedule.measuring && vertex.slot().gradient;
    }
  }

  void add(Action action, int vertex = -1, int input = -1) {
    schedule_.steps.push_back({.action = action, .vertex = vertex, .input = input});
  }

  void forward() {
    for (int v = 0; v < graph_.size(); ++v) {
      const Vertex& vertex = graph_.vertices[v];
      if (vertex.resident) continue;
      add(Action::Compute, v);
      states_[v].has_value = vertex.place == save::Place::Keep || vertex.root || vertex.effect;
    }
  }

  void backward() {
    add(Action::EndForward);
    const Link& loss = graph_.roots[0];
    if (!loss.gradient) return;
    open_gradient(loss, true);
    add(Action::Seed, loss.from);
    for (int v = graph_.size() - 1; v >= 0; --v) {
      const Vertex& vertex = graph_.vertices[v];
      if (!vertex.gradient || vertex.is_parameter()) continue;
      if (!vertex.op().traits.separate_gradients) {
        differentiate(v, -1);
        continue;
      }
      for (int input = vertex.link_count - 1; input >= 0; --input) {
        if (graph_.inputs(v)[input].gradient) differentiate(v, input);
      }
    }
  }

  void differentiate(int v, int input) {
    graph_.for_each_backward_read(v, input, [this](int read) { want(read); });
    redo_wanted();
    const std::span<const Link> links = input < 0 ? graph_.inputs(v) : graph_.inputs(v).subspan(input, 1);
    for (const Link& link : links) states_[link.from].writers += link.gradient ? 1 : 0;
    for (const Link& link : links) {
      if (link.gradient) schedule_.writes[graph_.index_of(link)] = open_gradient(link, states_[link.from].writers > 1);
    }
    for (const Link& link : links) states_[link.from].writers = 0;
    add(Action::Differentiate, v, input);
  }

  /// A first writer that covers the whole gradient stores it, which saves a pass that zeroes it.
  Write open_gradient(const Link& link, bool shared) {
    if (std::exchange(states_[link.from].has_gradient, true)) return Write::Add;
    add(Action::NewGradient, link.from);
    if (!shared && graph_.covers_all(link)) return Write::Store;
    add(Action::ZeroGradient, link.from);
    return Write::Add;
  }

  void want(int v) {
    if (!std::exchange(states_[v].has_value, true)) wanted_.push_back(v);
  }

  /// A value is redone at most once, and then stays until its last reader.
  void redo_wanted() {
    for (int i = 0; i < wanted_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      for (const Link& link : graph_.inputs(wanted_[i])) want(link.from);
    }
    heap_sort(wanted_, [](int a, int b) { return a < b; });
    for (const int v : wanted_) add(Action::Compute, v);
    wanted_.clear();
  }

  const Graph& graph_;
  Schedule& schedule_;
  List<State> states_;
  List<int> wanted_;
};

}  // namespace slimgrad::detail
