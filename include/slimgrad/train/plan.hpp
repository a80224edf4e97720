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

/// What `backward` would do with the same arguments. It runs nothing, and allocates no tensor, not even the weights.
template <detail::Objective X, class Save = save::Keep, class Update = update::Accumulate>
Plan plan(const X& loss, const Save& save = {}, Update&& update = {}) {
  using Policy = std::remove_reference_t<Update>;
  detail::require_policies<Save, Policy>();
  return detail::with_roots(loss, [&]<TensorLike Loss>(std::type_identity<Loss>, std::span<const detail::Edge> roots) {
    using D = detail::DeviceOf<Loss>;
    Backward<Save, Policy> visitor(save, update);
    detail::List<detail::Refusal> refusals;
    const detail::Graph graph = visitor.template prepare<D>(roots, &refusals);
    const detail::StepSchedules schedules(graph, detail::max_norm_of(update).has_value());
    const detail::Usage live = detail::allocator<D>().live();
    return Plan(live.total + schedules.tallest().growth,
                detail::PlanReport<D>::write(graph, schedules.tallest(), refusals, live));
  });
}

}  // namespace slimgrad
