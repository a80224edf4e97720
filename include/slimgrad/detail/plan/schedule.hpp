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

/// The passes of one training step. Gradient clipping needs a trial pass first, to measure the norm; without clipping,
/// `trial` is empty.
struct StepSchedules {
  Schedule trial;
  Schedule real;

  StepSchedules(const Graph& graph, bool clipping)
      : trial(clipping ? make_schedule(graph, true) : Schedule()), real(make_schedule(graph)) {
    real.repeats = clipping;
  }

  /// The pass with the higher peak. Both count the lazy initializers that the trial materializes, so their peaks are
  /// comparable.
  [[nodiscard]] const Schedule& highest_peak() const { return trial.growth > real.growth ? trial : real; }
};

}  // namespace slimgrad::detail
