#pragma once

#include <span>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/plan/fuse_activations.hpp"
#include "slimgrad/detail/plan/group_chains.hpp"
#include "slimgrad/detail/plan/hoist.hpp"
#include "slimgrad/detail/plan/join_sinks.hpp"
#include "slimgrad/detail/plan/placement.hpp"
#include "slimgrad/detail/plan/plan_windows.hpp"
#include "slimgrad/detail/plan/sparse_gradients.hpp"
#include "slimgrad/detail/plan/stage_gradients.hpp"
#include "slimgrad/detail/plan/trace.hpp"

namespace slimgrad::detail {

/// A training step as plain data. It points into the roots, the save policy and `requirements.extra`.
struct PlannedStep {
  Graph graph;
  StepSchedules schedules;

  PlannedStep(Graph&& placed, bool clipping) : graph(std::move(placed)), schedules(graph, clipping) {}
};

/// Traces the step, groups its chains, places its values and schedules it. The first root is the loss.
template <Device D>
[[gnu::noinline]] PlannedStep plan_step(std::span<const Edge> roots, const SaveTag& save,
                                        const UpdateRequirements& requirements, List<Refusal>* refusals = nullptr) {
  for (const auto& parameter : requirements.extra) {
    if (parameter->device == device_info<D>) continue;
    fail<ValueError>("backward: the loss is on ", Backend<D>::name, " but a group's parameter of shape ",
                     parameter->shape(), " has a stored gradient on ", parameter->device.name,
                     "; apply that with sg::step, or leave it out of the groups");
  }
  const auto intend = [&](const ParameterImpl& parameter) { return requirements.intend(parameter); };
  Graph graph = Tracer::trace(roots, true, requirements.extra, intend);
  BranchHoister::rewrite(graph);
  find_sparse_gradients(graph);
  stage_gradients(graph);
  ActivationFuser::rewrite(graph);
  SinkJoiner<D>::rewrite(graph);
  ChainGrouper::rewrite(graph, Backend<D>::slab_limits(), refusals);
  WindowPlanner::rewrite(graph, Backend<D>::slab_limits());
  graph.update_buffers = requirements.update_buffers(graph);
  Placer::place(graph, save, requirements.max_norm.has_value(), allocator<D>().live());
  return {std::move(graph), requirements.max_norm.has_value()};
}

}  // namespace slimgrad::detail
