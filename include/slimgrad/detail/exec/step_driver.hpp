#pragma once

// The one driver of every training step.

#include <cmath>
#include <optional>
#include <span>

#include "slimgrad/detail/exec/executor.hpp"
#include "slimgrad/detail/exec/local_updater.hpp"
#include "slimgrad/detail/exec/partial_step.hpp"
#include "slimgrad/detail/plan/planner.hpp"

namespace slimgrad::detail {

/// Runs the pass that changes the model. An error after the first change is marked as partial.
template <Device D>
void run_updating_pass(const Graph& graph, const Schedule& schedule, std::span<const Edge> roots,
                       GradientConsumer& consumer) {
  Executor<D> executor(graph, schedule, &consumer);
  try {
    executor.run();
  } catch (...) {
    if (executor.changed_model()) rethrow_as_partial_step();
    throw;
  }
  executor.keep_roots(roots);
}

template <Device D>
void run_planned_step(const PlannedStep& step, std::span<const Edge> roots, Updater& updater) {
  allocator<D>().require_room("this step", step.schedules.highest_peak().growth + updater.unplanned_bytes());
  updater.begin();
  double scale = 1;
  if (const std::optional<double> max_norm = updater.requirements().max_norm) {
    // The whole step runs once without its updates, so that clipping needs no stored gradients.
    Executor<D>(step.graph, step.schedules.trial, &updater.measuring_consumer()).run();
    scale = clip_factor("clip_norm", std::sqrt(updater.squared_norm()), *max_norm);
  }
  run_updating_pass<D>(step.graph, step.schedules.real, roots, updater.updating_consumer(scale));
  try {
    updater.finish();
  } catch (...) {
    rethrow_as_partial_step();
  }
}

inline namespace engine {

/// Plans and runs one training step. The first root is the loss.
template <Device D>
void run_step(std::span<const Edge> roots, const SaveTag& save, AnyUpdatePolicy& policy) {
  policy.with_updater(true, [&](Updater& updater) {
    for (;;) {
      const PlannedStep step = plan_step<D>(roots, save, updater.requirements());
      if (updater.accept(step)) return run_planned_step<D>(step, roots, updater);
    }
  });
}
SLIMGRAD_ENTRY_FOR_DEVICES(run_step);

/// A step with no forward or backward: it gives the policy the gradients that are stored on D. If `runs` is false, it
/// only checks that the step could run.
template <Device D>
void apply_stored_gradients(const ParameterImpls& stored, AnyUpdatePolicy& policy, bool runs) {
  Graph graph;
  graph.training = true;
  Schedule schedule;
  for (const auto& parameter : stored) {
    const UpdateIntent intent = policy.intend(*parameter);
    if (!intent.wanted || parameter->device != device_info<D>) continue;
    schedule.instructions.push_back({.action = Action::Update, .vertex = graph.size()});
    graph.vertices.push_back(
        {.node = parameter.get(), .bytes = parameter->bytes(), .resident = true, .updated = true, .intent = intent});
  }
  simulate_memory(graph, schedule);
  try {
    allocator<D>().require_room("this step", schedule.growth);
  } catch (AllocationFailure& error) {
    append_to(error, ". The rule's state needs that room; freeze some parameters, or use a rule with less state");
    throw;
  }
  PolicyConsumer<D> consumer(policy, 1);
  if (runs) run_updating_pass<D>(graph, schedule, {}, consumer);
}
SLIMGRAD_ENTRY_FOR_DEVICES(apply_stored_gradients);

}  // namespace engine

}  // namespace slimgrad::detail
