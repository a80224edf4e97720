#pragma once

#include <utility>

#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/plan/instruction.hpp"

namespace slimgrad::detail {

/// Adds the instructions that offload saved values and prefetch them for backward. A value is sent as soon as it
/// exists, and awaited when the next one is sent; it is fetched when the one before it is used. So one transfer at a
/// time overlaps the computation. A value inside a chain needs no instruction: the chain moves its slabs.
class Prefetch {
 public:
  [[gnu::cold]] static void insert(const Graph& graph, Schedule& schedule) {
    Prefetch prefetch(graph);
    const List<Instruction> work = std::move(schedule.instructions);
    int next = 0;
    while (work[next].action != Action::EndForward) ++next;
    for (int i = next; i < work.size(); ++i) prefetch.note_first_uses(work[i], i);
    for (int i = 0; i < next; ++i) prefetch.add_forward(work[i]);
    prefetch.await_pending();
    for (int i = next; i < work.size(); ++i) prefetch.add_backward(work[i], i);
    schedule.instructions = std::move(prefetch.instructions_);
  }

 private:
  explicit Prefetch(const Graph& graph) : graph_(graph), first_use_(graph.size(), -1) {}

  void add(Action action, int v) { instructions_.push_back({.action = action, .vertex = v}); }

  void note_first_uses(const Instruction& instruction, int position) {
    const auto note = [&](int v) {
      const Vertex& vertex = graph_.vertices[v];
      if (vertex.place != save::Place::Store || vertex.root || vertex.effect || vertex.intermediate ||
          first_use_[v] >= 0)
        return;
      first_use_[returning_.push_back(v)] = position;
    };
    if (instruction.action == Action::Differentiate)
      graph_.for_each_backward_read(instruction.vertex, instruction.input, note);
    if (instruction.action != Action::Compute) return;
    for (const Link& link : graph_.inputs(instruction.vertex)) note(link.from);
  }

  void add_forward(const Instruction& instruction) {
    instructions_.push_back(instruction);
    if (first_use_[instruction.vertex] < 0) return;
    await_pending();
    add(Action::Send, pending_.push_back(instruction.vertex));
  }

  void add_backward(const Instruction& instruction, int position) {
    const bool arrives = !pending_.empty() && first_use_[pending_[0]] == position;
    if (arrives) await_pending();
    if (instruction.action == Action::EndForward) instructions_.push_back(instruction);
    if (pending_.empty() && fetched_ < returning_.size()) {
      const int use = first_use_[returning_[fetched_]];
      while (fetched_ < returning_.size() && first_use_[returning_[fetched_]] == use) {
        add(Action::Fetch, pending_.push_back(returning_[fetched_++]));
      }
    }
    if (instruction.action != Action::EndForward) instructions_.push_back(instruction);
  }

  void await_pending() {
    for (const int v : pending_) add(Action::Await, v);
    pending_.clear();
  }

  const Graph& graph_;
  List<int> first_use_;  // For each offloaded value, the instruction of backward that first reads it.
  List<int> returning_;  // The offloaded values, in that order.
  int fetched_ = 0;

  List<int> pending_;
  List<Instruction> instructions_;
};

}  // namespace slimgrad::detail
