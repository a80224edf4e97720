#pragma once

#include <span>

#include "slimgrad/schedule/gradient_norm.hpp"
#include "slimgrad/schedule/partial_step.hpp"
#include "slimgrad/schedule/placement.hpp"
#include "slimgrad/schedule/read.hpp"
#include "slimgrad/schedule/updater.hpp"
#include "slimgrad/schedule/wishes.hpp"

namespace slimgrad {
namespace detail {

/// The step's graph, with its chains found and its values placed. It points to `wishes.extra` and `save`.
template <Device D>
[[gnu::noinline]] Graph prepare_step(std::span<const Edge> roots, const SaveTag& save, const Wishes& wishes,
                                     List<Refusal>* refusals = nullptr) {
  for (const auto& slot : wishes.extra) {
    if (&slot->device == &device_info<D>) continue;
    fail<ValueError>("backward: the loss is on ", Backend<D>::name, " but a group's parameter of shape ", slot->shape(),
                     " has a stored gradient on ", slot->device.name,
                     "; apply that with sg::step, or leave it out of the groups");
  }
  Graph graph = Tracer::trace(roots, true, wishes.extra, [&](const Slot& slot) { return wishes.intend(slot); });
  Streamer::rewrite(graph, Backend<D>::slab_limits(), refusals);
  graph.transit_bytes = wishes.transit_bytes(graph);
  Placer::place(graph, save, wishes.max_norm.has_value(), allocator<D>().live());
  return graph;
}

template <Device D>
[[gnu::noinline]] void run_step(const Graph& graph, const StepSchedules& schedules, std::span<const Edge> roots,
                                GradientConsumer& updater) {
  Executor<D> executor(graph, schedules.real, &updater);
  try {
    executor.run();
  } catch (...) {
    if (executor.changed_model()) rethrow_as_partial_step();
    throw;
  }
  executor.keep_roots(roots);
}

/// Runs the whole step without its updates, so that clipping needs no stored gradients.
template <Device D>
double measure_clip_factor(const Graph& graph, const Schedule& trial, double max_norm) {
  SquaredNorm<D> norm(Backend<D>::slab_limits().workers);
  Executor<D>(graph, trial, &norm).run();
  return clip_factor("clip_norm", std::sqrt(norm.total()), max_norm);
}

}  // namespace detail

/// The backward visitor. `Save` decides where values wait between forward and backward, and `Update` what happens to
/// each gradient the moment it is complete. `sg::backward` is the way to call it.
template <SavePolicy Save, UpdatePolicy Update>
class Backward {
 public:
  Backward(const Save& save, Update& update) : save_(save), update_(update) {}

  /// The first root is the loss.
  template <Device D>
  void run(std::span<const detail::Edge> roots) {
    if constexpr (detail::RunsItsOwnSteps<Update>) {
      update_.template run<D>(save_, roots);
    } else {
      const detail::WishesOf<Update> wishes(update_);
      const detail::SaveTag save = detail::borrowed_tag<D>(save_);
      const detail::Graph graph = detail::prepare_step<D>(roots, save, wishes);
      const detail::StepSchedules schedules(graph, wishes.max_norm.has_value());
      detail::allocator<D>().require_room("this step", schedules.tallest().growth);
      detail::Updater<D, Update> updater(
          update_, wishes.max_norm ? detail::measure_clip_factor<D>(graph, schedules.trial, *wishes.max_norm) : 1);
      detail::run_step<D>(graph, schedules, roots, updater);
    }
  }

 private:
  const Save& save_;
  Update& update_;
};

}  // namespace slimgrad
