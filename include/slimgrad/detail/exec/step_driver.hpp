#pragma once

// The one driver of every training step.

#include <optional>
#include <span>

#include "slimgrad/detail/exec/executor.hpp"
#include "slimgrad/detail/exec/local_updater.hpp"
#include "slimgrad/detail/exec/partial_step.hpp"
#include "slimgrad/detail/exec/read.hpp"
#include "slimgrad/detail/plan/planner.hpp"

namespace slimgrad::detail {

/// Runs the pass that changes the model. An error after the first change is marked as partial.
template <Device D>
Findings run_updating_pass(const Graph& graph, const Schedule& schedule, std::span<const Edge> roots,
                           GradientConsumer& consumer) {
  Executor<D> executor(graph, schedule, &consumer);
  Findings findings;
  try {
    findings = executor.run();
  } catch (...) {
    if (executor.changed_model()) rethrow_as_partial_step();
    throw;
  }
  executor.keep_roots(roots);
  settle_roots(roots);
  return findings;
}

/// Returns what was not finite in a step that ran to its end.
template <Device D>
Findings run_planned_step(const PlannedStep& step, std::span<const Edge> roots, Updater& updater) {
  allocator<D>().require_room("this step", step.schedules.highest_peak().growth + updater.unplanned_bytes());
  updater.begin();
  double scale = 1;
  if (const std::optional<double> max_norm = updater.requirements().max_norm) {
    // The whole step runs once without its updates, so that clipping needs no stored gradients.
    Findings findings = Executor<D>(step.graph, step.schedules.trial, &updater.measuring_consumer()).run();
    const double norm = updater.norm(findings);
    scale = clip_factor("clip_norm", norm, *max_norm, findings);
  }
  Findings findings =
      run_updating_pass<D>(step.graph, step.schedules.real, roots, updater.updating_consumer(step.graph, scale));
  try {
    updater.finish(findings);
  } catch (...) {
    rethrow_as_partial_step();
  }
  return findings;
}

inline namespace engine {

/// Plans and runs one training step. The first root is the loss.
template <Device D>
void run_step(std::span<const Edge> roots, const SaveTag& save, AnyUpdatePolicy& policy) {
  const auto skips = [&] { return policy.skipped != nullptr && anomaly_mode() == nullptr; };
  List<ParameterImpl*> stored;
  Findings findings;
  try {
    policy.with_updater(true, [&](Updater& updater) {
      for (;;) {
        const PlannedStep step = plan_step<D>(roots, save, updater.requirements());
        if (!updater.accept(step)) continue;
        for (const Vertex& vertex : step.graph.vertices) {
          if (vertex.updated && skips()) stored.push_back(&vertex.parameter());
        }
        findings = run_planned_step<D>(step, roots, updater);
        return;
      }
    });
  } catch (const NonFiniteError& error) {
    if (error.partial || !skips()) throw;
    // The loss or the norm was bad, so the whole step is left out. That takes its earlier micro-batches with it.
    for (ParameterImpl* parameter : stored) parameter->clear_gradient();
    read<D>(roots);
    ++*policy.skipped;
    return;
  }
  if (!skips()) return findings.check_step("backward");
  *policy.skipped += findings.parameter != nullptr ? 1 : 0;
}
SLIMGRAD_ENTRY_FOR_DEVICES(run_step);

/// A step with no forward or backward: it gives the policy the gradients that are stored on D. If `runs` is false, it
/// only checks that the step could run.
template <Device D>
void apply_stored_gradients(const ParameterImpls& stored, AnyUpdatePolicy& policy, bool runs, Findings& findings) {
  Graph graph;
  graph.training = true;
  Schedule schedule;
  for (const auto& parameter : stored) {
    const UpdateIntent intent = policy.intend(*parameter);
    if (!intent.wanted || parameter->device != device_info<D>) continue;
    schedule.instructions.push_back({.action = Action::Update, .vertex = graph.size()});
    graph.vertices.push_back({.node = parameter.get(),
                              .bytes = parameter->bytes(),
                              .resident = true,
                              .updated = true,
                              .upcast = parameter->gradient_type() != parameter->type,
                              .intent = intent});
    if (parameter->rows) make_sparse(graph.vertices[graph.size() - 1], 0);
  }
  simulate_memory(graph, schedule);
  try {
    allocator<D>().require_room("this step", schedule.growth);
  } catch (AllocationFailure& error) {
    append_to(error, ". The rule's state needs that room; freeze some parameters, or use a rule with less state");
    throw;
  }
  if (!runs) return;
  PolicyConsumer<D> consumer(policy);
  consumer.watch_updated(graph);
  const Findings own = run_updating_pass<D>(graph, schedule, {}, consumer);
  if (findings.cause.empty()) findings.cause = own.cause;
  try {
    consumer.flags.collect(findings);
  } catch (...) {
    rethrow_as_partial_step();
  }
}
SLIMGRAD_ENTRY_FOR_DEVICES(apply_stored_gradients);

}  // namespace engine

}  // namespace slimgrad::detail
