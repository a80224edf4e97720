#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/plan/instruction.hpp"

namespace slimgrad::detail {

/// Liveness analysis, in one scan from the last instruction to the first. The first use of a buffer that the scan finds
/// is the last in time. There it frees the buffer, reuses it for the instruction's result, or (for a parameter) runs
/// the update.
class Liveness {
 public:
  static void insert(const Graph& graph, Schedule& schedule) {
    Liveness scan(graph, schedule.writes, schedule.measuring);
    List<Instruction>& work = schedule.instructions;
    while (!work.empty()) {
      Instruction instruction = work.pop_back();
      scan.visit(instruction);
      scan.reversed_.push_back(instruction);
    }
    while (!scan.reversed_.empty()) work.push_back(scan.reversed_.pop_back());
  }

 private:
  /// Whether a later instruction uses a vertex's value and its gradient, and which dying buffer its gradient reuses.
  struct State {
    bool value = false;
    bool gradient = false;
    bool update_placed = false;
    int donor = -1;
    bool from_gradient = false;
  };

  Liveness(const Graph& graph, const List<Write>& writes, bool measuring)
      : graph_(graph), writes_(writes), states_(graph.size()) {
    for (int v = 0; v < graph.size(); ++v) {
      states_[v].value = graph.vertices[v].resident || graph.vertices[v].root || !graph.has_buffer(v);
      states_[v].update_placed = graph.vertices[v].streams(measuring);
    }
  }

  void visit(Instruction& instruction) {
    switch (instruction.action) {
      case Action::Compute:
        return visit_compute(instruction);
      case Action::Differentiate:
        return visit_differentiate(instruction);
      case Action::NewGradient:
        instruction.donor = states_[instruction.vertex].donor;
        instruction.from_gradient = states_[instruction.vertex].from_gradient;
        return;
      case Action::Seed:
        return touch(instruction.vertex);
      case Action::Fetch:
        use_value(instruction.vertex);
        states_[instruction.vertex].value = false;
        return;
      case Action::Send:
      case Action::Await:
      case Action::Commit:
        return use_value(instruction.vertex);
      case Action::EndForward:
        for (int v = 0; v < graph_.size(); ++v) touch(v);
        return;
      default:
        return;
    }
  }

  void visit_compute(Instruction& instruction) {
    const int v = instruction.vertex;
    const std::span<const Link> inputs = graph_.inputs(v);
    use_value(v);
    states_[v].value = false;
    for (int i = 0; i < std::ssize(inputs); ++i) touch(inputs[i].from);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (instruction.donor < 0 && !states_[inputs[i].from].value && can_reuse(v, i)) {
        instruction.donor = inputs[i].from;
        states_[instruction.donor].value = true;
      }
      use_value(inputs[i].from);
    }
  }

  void visit_differentiate(const Instruction& instruction) {
    const int v = instruction.vertex;
    const std::span<const Link> inputs = graph_.inputs(v);
    const auto writes = [&](int i) { return graph_.differentiates(v, instruction.input, i); };
    // The list is reversed, so updates go in first to run last, when this instruction's buffers have been freed.
    graph_.for_each_backward_read(v, instruction.input, [this](int read) { touch(read); });
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (writes(i)) touch(inputs[i].from);
    }
    for (int i = 0; i < std::min<int>(std::ssize(inputs), input_set_size); ++i) {
      if (writes(i) && writes_[graph_.index_of(inputs[i])] == Write::Assign && !graph_.vertices[inputs[i].from].staged)
        find_donor(instruction, i);
    }
    if (!std::exchange(states_[v].gradient, true)) add(Action::FreeGradient, v);
    graph_.for_each_lookup(v, instruction.input, [this](int lookup) { add(Action::FreeGradient, lookup); });
    graph_.for_each_backward_read(v, instruction.input, [this](int read) { use_value(read); });
  }

  void find_donor(const Instruction& instruction, int input) {
    const int from = graph_.inputs(instruction.vertex)[input].from;
    bool reads_value = false;
    graph_.for_each_backward_read(instruction.vertex, instruction.input,
                                  [&](int read) { reads_value |= read == from; });
    if (!states_[instruction.vertex].gradient && can_reuse(instruction.vertex, input)) {
      states_[instruction.vertex].gradient = true;
      states_[from].donor = instruction.vertex;
      states_[from].from_gradient = true;
    } else if (reads_value && !states_[from].value &&
               may_overwrite(instruction.vertex, input, graph_.traits(instruction.vertex).gradient_over_value)) {
      states_[from].value = true;
      states_[from].donor = from;
    }
  }

  /// Whether the op may write over an input: it must allow that, and read the input's whole buffer through one dense
  /// view only.
  [[gnu::noinline]] [[nodiscard]] bool may_overwrite(int v, int input, InputSet allowed) const {
    if ((allowed & input_bit(input)) == 0) return false;
    const std::span<const Link> inputs = graph_.inputs(v);
    const Link& link = inputs[input];
    return graph_.covers_all(link) && link.layout->is_dense() &&
           std::count_if(inputs.begin(), inputs.end(), [&](const Link& other) { return other.from == link.from; }) == 1;
  }

  [[nodiscard]] bool can_reuse(int v, int input) const {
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
  List<Instruction> reversed_;
};

}  // namespace slimgrad::detail
