#pragma once

#include "slimgrad/detail/plan/liveness.hpp"
#include "slimgrad/detail/plan/prefetch.hpp"
#include "slimgrad/detail/plan/scheduler.hpp"
#include "slimgrad/detail/plan/simulate.hpp"

namespace slimgrad::detail {

[[gnu::noinline]] inline Schedule make_schedule(const Graph& graph, bool measuring = false) {
  Schedule schedule;
  schedule.measuring = measuring;
  Scheduler::emit(graph, schedule);
  if (!graph.stores.empty()) Prefetch::insert(graph, schedule);
  Liveness::insert(graph, schedule);
  simulate_memory(graph, schedule);
  return schedule;
}

/// The passes of one training step. Clipping needs a trial pass first; otherwise that one is empty.
struct StepSchedules {
  Schedule trial;
  Schedule real;

  StepSchedules(const Graph& graph, bool clipping)
      : trial(clipping ? make_schedule(graph, true) : Schedule()), real(make_schedule(graph)) {
    real.repeats = clipping;
  }

  /// The trial leaves the fills made, which the real pass counts as well, so the two peaks compare.
  [[nodiscard]] const Schedule& tallest() const { return trial.growth > real.growth ? trial : real; }
};

}  // namespace slimgrad::detail
