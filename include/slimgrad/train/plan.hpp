#pragma once

#include <cstddef>
#include <ostream>
#include <string>

#include "slimgrad/detail/plan/print.hpp"
#include "slimgrad/detail/plan/report.hpp"
#include "slimgrad/train/backward.hpp"

namespace slimgrad {

/// The predicted memory of a step, from `sg::plan`. Printed, it lists what is live at the peak and why, and which
/// chains are streamed in slabs.
class Plan {
 public:
  std::size_t peak_bytes = 0;  ///< The peak of `live_bytes`, if the step ran now.

  Plan() = default;

  friend std::ostream& operator<<(std::ostream& out, const Plan& plan) { return out << plan.report_; }

 private:
  friend detail::Access;

  Plan(detail::Access /*key*/, std::size_t peak, std::string report) : peak_bytes(peak), report_(std::move(report)) {}

  std::string report_;
};

namespace detail {

/// What a Plan prints: what is live at the peak, or every instruction.
enum class PlanText : std::uint8_t { Report, Schedule };

inline namespace engine {

template <Device D>
Plan describe_step(std::span<const Edge> roots, const SaveTag& save, AnyUpdatePolicy& policy, PlanText text) {
  Plan plan;
  policy.with_updater(false, [&](Updater& updater) {
    List<Refusal> refusals;
    const PlannedStep step = plan_step<D>(roots, save, updater.requirements(), &refusals);
    const Schedule& highest_peak = step.schedules.highest_peak();
    const Usage live = allocator<D>().live();
    plan = Access::make<Plan>(live.total + highest_peak.growth,
                              text == PlanText::Report ? PlanReport<D>::write(step.graph, highest_peak, refusals, live)
                                                       : schedule_text(step.graph, step.schedules.real));
  });
  return plan;
}
SLIMGRAD_ENTRY_FOR_DEVICES(describe_step);

}  // namespace engine

template <Objective X, SavePolicy Save, UpdatePolicy Update>
Plan describe(const X& loss, const Save& save, Update& update, PlanText text) {
  return with_roots(loss, [&]<TensorLike Loss>(std::type_identity<Loss>, std::span<const Edge> roots) {
    using D = DeviceOf<Loss>;
    auto policy = erase<D>(update);
    return describe_step<D>(roots, borrowed_tag<D>(save), policy, text);
  });
}

/// Like `plan`, but it prints the vertices and instructions. It is for tests, and for work on the engine.
template <Objective X, SavePolicy Save, UpdatePolicy Update>
Plan schedule_of(const X& loss, const Save& save, Update update) {
  return describe(loss, save, update, PlanText::Schedule);
}

}  // namespace detail

/// Predicts what `backward` would do with the same arguments. It runs nothing and allocates no tensor, even a weight.
template <detail::Objective X, class Save = save::Keep, class Update = update::Accumulate>
Plan plan(const X& loss, const Save& save = {}, Update&& update = {}) {
  detail::require_policies<Save, std::remove_reference_t<Update>>();
  return detail::describe(loss, save, update, detail::PlanText::Report);
}

}  // namespace slimgrad
