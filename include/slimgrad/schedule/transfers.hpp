#pragma once

#include <utility>

#include "slimgrad/schedule/step.hpp"

namespace slimgrad::detail {

/// Adds the steps that take saved values to their stores and back. A value leaves as soon as it exists, and is waited
/// for when the next one leaves; it starts back when the one before it is used. So one transfer overlaps the work.
class Transfers {
 public:
  [[gnu::cold]] static void insert(const Graph& graph, Schedule& schedule) {
    Transfers transfers(graph);
    const List<Step> work = std::move(schedule.steps);
    int next = 0;
    while (work[next].action != Action::EndForward) ++next;
    for (int i = next; i < work.size(); ++i) transfers.note_first_uses(work[i], i);
    for (int i = 0; i < next; ++i) transfers.add_forward(work[i]);
    transfers.await_pending();
    for (int i = next; i < work.size(); ++i) transfers.add_backward(work[i], i);
    schedule.steps = std::move(transfers.steps_);
  }

 private:
  explicit Transfers(const Graph& graph) : graph_(graph), first_use_(graph.size(), -1) {}

  void add(Action action, int v) { steps_.push_back({.action = action, .vertex = v}); }

  void note_first_uses(const Step& step, int position) {
    const auto note = [&](int v) {
      const Vertex& vertex = graph_.vertices[v];
      if (vertex.place != save::Place::Store || vertex.root || vertex.effect || first_use_[v] >= 0) return;
      first_use_[returning_.push_back(v)] = position;
    };
    if (step.action == Action::Differentiate) graph_.for_each_backward_read(step.vertex, step.input, note);
    if (step.action != Action::Compute) return;
    for (const Link& link : graph_.inputs(step.vertex)) note(link.from);
  }

  void add_forward(const Step& step) {
    steps_.push_back(step);
    if (first_use_[step.vertex] >= 0) ready_.push_back(step.vertex);
    // A passenger is filled by the chain that follows it.
    if (ready_.empty() || graph_.vertices[step.vertex].passenger) return;
    await_pending();
    for (const int v : ready_) add(Action::Send, pending_.push_back(v));
    ready_.clear();
  }

  void add_backward(const Step& step, int position) {
    const bool arrives = !pending_.empty() && first_use_[pending_[0]] == position;
    if (arrives) await_pending();
    if (step.action == Action::EndForward) steps_.push_back(step);
    if (pending_.empty() && fetched_ < returning_.size()) {
      const int use = first_use_[returning_[fetched_]];
      while (fetched_ < returning_.size() && first_use_[returning_[fetched_]] == use) {
        add(Action::Fetch, pending_.push_back(returning_[fetched_++]));
      }
    }
    if (step.action != Action::EndForward) steps_.push_back(step);
  }

  void await_pending() {
    for (const int v : pending_) add(Action::Await, v);
    pending_.clear();
  }

  const Graph& graph_;
  List<int> first_use_;  // The step of backward that first reads a value that travels.
  List<int> returning_;  // In that order.
  int fetched_ = 0;
  List<int> ready_;
  List<int> pending_;
  List<Step> steps_;
};

}  // namespace slimgrad::detail
