#pragma once

#include "slimgrad/schedule/emit.hpp"
#include "slimgrad/schedule/lifetimes.hpp"
#include "slimgrad/schedule/replay.hpp"
#include "slimgrad/schedule/transfers.hpp"

namespace slimgrad::detail {

[[gnu::noinline]] inline Schedule make_schedule(const Graph& graph, bool measuring = false) {
  Schedule schedule;
  schedule.measuring = measuring;
  Emitter::emit(graph, schedule);
  if (!graph.stores.empty()) Transfers::insert(graph, schedule);
  Lifetimes::insert(graph, schedule);
  predict(graph, schedule);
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
