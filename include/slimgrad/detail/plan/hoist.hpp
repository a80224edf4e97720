#pragma once

#include <algorithm>

#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// Moves a loss that was built late to just after the value that it reads. A program that collects each layer's output
/// and then adds up a loss over them would otherwise hold all those outputs, and then all their gradients, under every
/// policy.
///
/// A branch is an op together with the ops that only it reads, and its anchor is the last shared value that it reads.
class BranchHoister {
 public:
  static void rewrite(Graph& graph) {
    BranchHoister hoister(graph);
    if (hoister.find_branches()) hoister.reorder();
  }

 private:
  struct State {
    int reader = none;  // Its only reader, if it has just one.
    int anchor = none;
    int place = none;               // It goes after the vertex that is now there.
    std::size_t shared_before = 0;  // The bytes of the shared values up to here.
  };
  static constexpr int none = -1;
  static constexpr int several = -2;

  explicit BranchHoister(Graph& graph) : graph_(graph), states_(graph.size()) {}

  bool find_branches() {
    for (int v = 0; v < graph_.size(); ++v) {
      for (const Link& link : graph_.inputs(v)) {
        int& reader = states_[link.from].reader;
        reader = reader == none || reader == v ? v : several;
      }
    }
    bool found = false;
    std::size_t shared = 0;
    for (int v = 0; v < graph_.size(); ++v) {
      State& state = states_[v];
      if (graph_.vertices[v].resident) continue;
      for (const Link& link : graph_.inputs(v)) {
        const State& from = states_[link.from];
        if (!graph_.vertices[link.from].resident)
          state.anchor = std::max(state.anchor, from.reader == v ? from.anchor : link.from);
      }
      state.place = v;
      if (state.anchor != none) {
        // It pays if the result is small, and the branch gets ahead of more than it reads.
        const std::size_t read = graph_.vertices[state.anchor].bytes;
        if (16 * graph_.vertices[v].bytes <= read && shared - states_[state.anchor].shared_before >= 2 * read) {
          state.place = state.anchor;
          found = true;
        }
      }
      state.shared_before = shared += state.reader == several ? graph_.vertices[v].bytes : 0;
    }
    return found;
  }

  [[gnu::cold]] void reorder() {
    List<int> order(graph_.size());
    for (int v = graph_.size() - 1; v >= 0; --v) {
      State& state = states_[order[v] = v];
      if (state.reader >= 0) state.place = std::min(state.place, states_[state.reader].place);
    }
    heap_sort(order, [this](int a, int b) {
      return states_[a].place != states_[b].place ? states_[a].place < states_[b].place : a < b;
    });
    List<int> position(graph_.size());
    List<Vertex> vertices;
    for (const int v : order) {
      position[v] = vertices.size();
      vertices.push_back(graph_.vertices[v]);
    }
    graph_.vertices = std::move(vertices);
    for (Link& link : graph_.links) link.from = position[link.from];
    for (Link& root : graph_.roots) root.from = position[root.from];
  }

  Graph& graph_;
  List<State> states_;
};

}  // namespace slimgrad::detail
