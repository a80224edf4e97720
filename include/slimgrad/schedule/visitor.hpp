#pragma once

#include <algorithm>
#include <concepts>
#include <exception>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "slimgrad/schedule/gradient_norm.hpp"
#include "slimgrad/schedule/placement.hpp"
#include "slimgrad/schedule/read.hpp"

namespace slimgrad {
namespace detail {

/// Rethrows the current exception with a warning that it came after the model had begun to change.
[[noreturn]] inline void rethrow_as_partial_step() {
  const std::string note = ". The step was partial: some parameters or stored gradients have changed and others not";
  try {
    throw;
  } catch (Error& error) {
    append_to(error, note);
    throw;
  } catch (const std::bad_alloc&) {
    throw OutOfMemory("out of memory on the host" + note);
  } catch (const std::exception& error) {
    std::throw_with_nested(Error(error.what() + note));
  }
}

/// Gives a complete, stored gradient to the policy, and frees it unless the policy keeps it.
template <Device D, UpdatePolicy Update>
void hand_over(Update& policy, Slot& slot, const update::Intent& intent, double scale) {
  with_real(slot.type, [&]<Real T>(T) { policy.update(update::Gradient<T, D>(slot, scale)); });
  if (!intent.keeps_gradient) slot.gradient = {};
}

}  // namespace detail

/// The backward visitor. `Save` decides where values wait between forward and backward, and `Update` what happens to
/// each gradient the moment it is complete. `sg::backward` is the way to call it.
template <SavePolicy Save, UpdatePolicy Update>
class Backward {
 public:
  Backward(const Save& save, Update& update) : save_(save), update_(update) {}

  /// The first root is the loss. Everything that can be checked is, before anything changes.
  template <Device D>
  void run(std::span<const detail::Edge> roots) {
    const detail::Slots extra = detail::begin_step(update_);
    detail::Graph graph = detail::Tracer::trace(
        roots, true, extra, [this](const detail::Slot& slot) { return detail::intent_of(update_, slot); });
    detail::place_values(graph, detail::borrowed_tag(save_));

    const detail::Schedule schedule = detail::make_schedule(graph);
    const std::optional<double> max_norm = detail::max_norm_of(update_);
    const detail::Schedule trial = max_norm ? detail::make_schedule(graph, true) : detail::Schedule();
    detail::allocator<D>().require_room("this step", std::max(schedule.growth, trial.growth));

    const double scale = max_norm ? measure<D>(graph, trial).clip_factor("clip_norm", *max_norm) : 1;
    detail::Executor<D> executor(graph, schedule);
    try {
      executor.run([&](const detail::Vertex& parameter, detail::Buffer fresh) {
        if (fresh) parameter.slot().gradient = std::move(fresh);
        detail::hand_over<D>(update_, parameter.slot(), parameter.intent, scale);
      });
    } catch (...) {
      if (executor.changed_model()) detail::rethrow_as_partial_step();
      throw;
    }
    executor.keep_roots(roots);
  }

 private:
  /// Runs the whole step without its updates, so that clipping needs no stored gradients.
  template <Device D>
  static detail::GradientNorm<D> measure(const detail::Graph& graph, const detail::Schedule& trial) {
    detail::GradientNorm<D> norm;
    detail::Executor<D>(graph, trial).run([&](const detail::Vertex& parameter, const detail::Buffer& fresh) {
      norm.add(parameter.slot(), fresh);
    });
    return norm;
  }

  const Save& save_;
  Update& update_;
};

}  // namespace slimgrad
