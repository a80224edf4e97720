#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/plan/instruction.hpp"
#include "slimgrad/detail/plan/node_queue.hpp"
#include "slimgrad/detail/plan/save_tag.hpp"

namespace slimgrad::detail {

/// Emits the instructions of a pass: forward, then backward with whatever it has to recompute. Liveness adds the frees
/// and updates later.
class Scheduler {
 public:
  static void emit(const Graph& graph, Schedule& schedule) {
    Scheduler scheduler(graph, schedule);
    scheduler.forward();
    if (graph.training) scheduler.backward();
    scheduler.commit();
  }

 private:
  struct State {
    bool has_value = true;
    bool has_gradient = false;
    bool demanded = false;  // Read by the current Differentiate itself, not only by a recomputation.
    int writers = 0;        // How many links of the current Differentiate write its gradient.
  };

  Scheduler(const Graph& graph, Schedule& schedule) : graph_(graph), schedule_(schedule), states_(graph.size()) {
    schedule.writes = List<Write>(graph.links.size());
    for (int v = 0; v < graph.size(); ++v) {
      const Vertex& vertex = graph.vertices[v];
      states_[v].has_gradient = vertex.is_parameter() && !schedule.measuring && vertex.parameter().gradient;
    }
  }

  [[gnu::noinline]] void add(Action action, int vertex = -1, int input = -1) {
    schedule_.instructions.push_back({.action = action, .vertex = vertex, .input = input});
  }

  void forward() {
    for (int v = 0; v < graph_.size(); ++v) {
      const Vertex& vertex = graph_.vertices[v];
      if (vertex.resident || !graph_.has_buffer(v)) continue;
      add(Action::Compute, v);
      states_[v].has_value = vertex.place != save::Place::Recompute || vertex.root || vertex.effect;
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
      if (vertex.deferred_to >= 0) {
        if (vertex.next_lookup < 0)
          differentiate(vertex.deferred_to, graph_.chains[graph_.vertices[vertex.deferred_to].chain].deferred);
        continue;
      }
      if (!graph_.traits(v).separate_gradients) {
        differentiate(v, -1);
        continue;
      }
      // A streamed weight is updated as its gradient is made, so it must wait for the other gradients, which read it.
      for (const bool streamed : {false, true}) {
        for (int input = vertex.link_count - 1; input >= 0; --input) {
          if (graph_.inputs(v)[input].gradient && graph_.runs_in_slabs(v, input) == streamed) differentiate(v, input);
        }
      }
    }
  }

  /// Commits running statistics in order of construction, which grouping into chains may have changed.
  void commit() {
    NodeQueue newest_first;
    for (int v = 0; v < graph_.size(); ++v) {
      if (graph_.vertices[v].effect) newest_first.push(*graph_.vertices[v].node, v);
    }
    while (!newest_first.empty()) wanted_.push_back(newest_first.pop().link);
    while (!wanted_.empty()) add(Action::Commit, wanted_.pop_back());
  }

  void differentiate(int v, int input) {
    graph_.for_each_backward_read(v, input, [this](int read) { want(read); });
    recompute_wanted();
    const std::span<const Link> links = graph_.inputs(v, input);
    for (const Link& link : links) states_[link.from].writers += link.gradient ? 1 : 0;
    for (const Link& link : links) {
      if (!graph_.differentiates(v, input, static_cast<int>(&link - graph_.inputs(v).data()))) continue;
      schedule_.writes[graph_.index_of(link)] = open_gradient(link, states_[link.from].writers > 1);
    }
    for (const Link& link : links) states_[link.from].writers = 0;
    add(Action::Differentiate, v, input);
  }

  /// If the first writer covers the whole gradient, it assigns it, which saves zeroing it.
  Write open_gradient(const Link& link, bool shared) {
    if (std::exchange(states_[link.from].has_gradient, true)) return Write::Add;
    const bool streamed = graph_.vertices[link.from].streams(schedule_.measuring);
    add(streamed ? Action::BeginUpdate : Action::NewGradient, link.from);
    if (streamed || (!shared && graph_.covers_all(link))) return Write::Assign;
    add(Action::ZeroGradient, link.from);
    return Write::Add;
  }

  void want(int v) {
    if (!std::exchange(states_[v].has_value, true)) wanted_.push_back(v);
  }

  /// A recomputed value stays until its last reader, unless it was needed only to reach one of a lower tier, or is
  /// transient.
  void recompute_wanted() {
    if (wanted_.empty()) return;
    for (const int v : wanted_) states_[v].demanded = true;
    for (int i = 0; i < wanted_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      for (const Link& link : graph_.inputs(wanted_[i])) want(link.from);
    }
    heap_sort(wanted_, [](int a, int b) { return a < b; });
    for (const int v : wanted_) add(Action::Compute, v);
    for (int lowest = std::numeric_limits<int>::max(); !wanted_.empty();) {
      const int v = wanted_.pop_back();
      lowest = std::min(lowest, graph_.vertices[v].tier);
      states_[v].has_value =
          std::exchange(states_[v].demanded, false) || (graph_.vertices[v].tier == lowest && lowest != transient_tier);
    }
  }

  const Graph& graph_;
  Schedule& schedule_;
  List<State> states_;
  List<int> wanted_;
};

}  // namespace slimgrad::detail
