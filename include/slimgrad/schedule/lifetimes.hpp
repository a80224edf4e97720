#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "slimgrad/schedule/step.hpp"

namespace slimgrad::detail {

/// One scan from the last step to the first. The first use that it meets of a buffer is the last in time, so there it
/// frees the buffer, hands it to the step's result, or (for a parameter) runs the update.
class Lifetimes {
 public:
  static void insert(const Graph& graph, Schedule& schedule) {
    Lifetimes scan(graph, schedule.writes);
    List<Step>& work = schedule.steps;
    while (!work.empty()) {
      Step step = work.pop_back();
      scan.visit(step);
      scan.reversed_.push_back(step);
    }
    while (!scan.reversed_.empty()) work.push_back(scan.reversed_.pop_back());
  }

 private:
  /// Whether a later step uses each buffer, and who takes over the buffers that die in the current one.
  struct State {
    bool value = false;
    bool gradient = false;
    bool update_placed = false;
    int donor = -1;
    bool from_gradient = false;
  };

  Lifetimes(const Graph& graph, const List<Write>& writes) : graph_(graph), writes_(writes), states_(graph.size()) {
    for (int v = 0; v < graph.size(); ++v) {
      states_[v].value = graph.vertices[v].resident || graph.vertices[v].root || graph.is_absent(v);
      states_[v].update_placed = graph.vertices[v].streamed;
    }
  }

  void visit(Step& step) {
    switch (step.action) {
      case Action::Compute:
        return visit_compute(step);
      case Action::Differentiate:
        return visit_differentiate(step);
      case Action::NewGradient:
        step.donor = states_[step.vertex].donor;
        step.from_gradient = states_[step.vertex].from_gradient;
        return;
      case Action::Seed:
        return touch(step.vertex);
      case Action::Fetch:
        use_value(step.vertex);
        states_[step.vertex].value = false;
        return;
      case Action::Send:
      case Action::Await:
      case Action::Commit:
        return use_value(step.vertex);
      case Action::EndForward:
        for (int v = 0; v < graph_.size(); ++v) touch(v);
        return;
      default:
        return;
    }
  }

  void visit_compute(Step& step) {
    const int v = step.vertex;
    const std::span<const Link> inputs = graph_.inputs(v);
    use_value(v);
    states_[v].value = false;
    for (int i = 0; i < std::ssize(inputs); ++i) touch(inputs[i].from);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (step.donor < 0 && !states_[inputs[i].from].value && can_share(v, i)) {
        step.donor = inputs[i].from;
        states_[step.donor].value = true;
      }
      use_value(inputs[i].from);
    }
  }

  void visit_differentiate(const Step& step) {
    const int v = step.vertex;
    const std::span<const Link> inputs = graph_.inputs(v);
    const auto writes = [&](int i) { return inputs[i].gradient && (step.input < 0 || step.input == i); };
    // Updates go in first so that they run last, when this step's buffers have been freed.
    graph_.for_each_backward_read(v, step.input, [this](int read) { touch(read); });
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (writes(i)) touch(inputs[i].from);
    }
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (writes(i) && writes_[graph_.index_of(inputs[i])] == Write::Store) find_donor(step, i);
    }
    if (!std::exchange(states_[v].gradient, true)) add(Action::FreeGradient, v);
    graph_.for_each_backward_read(v, step.input, [this](int read) { use_value(read); });
  }

  void find_donor(const Step& step, int input) {
    const int from = graph_.inputs(step.vertex)[input].from;
    bool reads_value = false;
    graph_.for_each_backward_read(step.vertex, step.input, [&](int read) { reads_value |= read == from; });
    if (!states_[step.vertex].gradient && can_share(step.vertex, input)) {
      states_[step.vertex].gradient = true;
      states_[from].donor = step.vertex;
      states_[from].from_gradient = true;
    } else if (reads_value && !states_[from].value &&
               may_overwrite(step.vertex, input, graph_.traits(step.vertex).gradient_over_value)) {
      states_[from].value = true;
      states_[from].donor = from;
    }
  }

  /// Whether the op allows it, sees the input's buffer whole, and sees it in no other way.
  [[gnu::noinline]] [[nodiscard]] bool may_overwrite(int v, int input, InputSet allowed) const {
    if ((allowed & input_bit(input)) == 0) return false;
    const std::span<const Link> inputs = graph_.inputs(v);
    const Link& link = inputs[input];
    return graph_.covers_all(link) && link.layout->is_dense() &&
           std::count_if(inputs.begin(), inputs.end(), [&](const Link& other) { return other.from == link.from; }) == 1;
  }

  [[nodiscard]] bool can_share(int v, int input) const {
    const Vertex& from = graph_.vertices[graph_.inputs(v)[input].from];
    return from.bytes == graph_.vertices[v].bytes && from.node->type == graph_.vertices[v].node->type &&
           may_overwrite(v, input, graph_.traits(v).in_place);
  }

  void use_value(int v) {
    if (!std::exchange(states_[v].value, true)) add(Action::FreeValue, v);
  }

  void touch(int v) {
    if (graph_.vertices[v].updated && !std::exchange(states_[v].update_placed, true)) add(Action::Update, v);
  }

  [[gnu::noinline]] void add(Action action, int v) { reversed_.push_back({.action = action, .vertex = v}); }

  const Graph& graph_;
  const List<Write>& writes_;
  List<State> states_;
  List<Step> reversed_;
};

}  // namespace slimgrad::detail
