#pragma once

#include <cstddef>
#include <ostream>
#include <string>
#include <type_traits>
#include <utility>

#include "slimgrad/train/backward.hpp"
#include "slimgrad/train/plan_report.hpp"

namespace slimgrad {

/// Printed, it lists what is live at the peak and why, and which chains stream.
class Plan {
 public:
  std::size_t peak_bytes = 0;  ///< Of `live_bytes`, if the step ran now.

  Plan() = default;
  Plan(std::size_t peak, std::string report) : peak_bytes(peak), report_(std::move(report)) {}

  friend std::ostream& operator<<(std::ostream& out, const Plan& plan) { return out << plan.report_; }

 private:
  std::string report_;
};

namespace detail {

template <Device D>
Plan plan_step(std::span<const Edge> roots, const SaveTag& save, const Wishes& wishes) {
  List<Refusal> refusals;
  const Graph graph = prepare_step<D>(roots, save, wishes, &refusals);
  const StepSchedules schedules(graph, wishes.max_norm.has_value());
  const Usage live = allocator<D>().live();
  return {live.total + schedules.tallest().growth, PlanReport<D>::write(graph, schedules.tallest(), refusals, live)};
}

}  // namespace detail

/// What `backward` would do with the same arguments. It runs nothing, and allocates no tensor, not even the weights.
template <detail::Objective X, class Save = save::Keep, class Update = update::Accumulate>
Plan plan(const X& loss, const Save& save = {}, Update&& update = {}) {
  using Policy = std::remove_reference_t<Update>;
  detail::require_policies<Save, Policy>();
  return detail::with_roots(loss, [&]<TensorLike Loss>(std::type_identity<Loss>, std::span<const detail::Edge> roots) {
    using D = detail::DeviceOf<Loss>;
    return detail::with_wishes(update, [&](const detail::Wishes& wishes) {
      return detail::plan_step<D>(roots, detail::borrowed_tag<D>(save), wishes);
    });
  });
}

}  // namespace slimgrad
