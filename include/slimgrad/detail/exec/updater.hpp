#pragma once

#include <optional>

#include "slimgrad/detail/exec/non_finite.hpp"
#include "slimgrad/detail/exec/rule_state.hpp"

namespace slimgrad::detail {

struct PlannedStep;

/// All that differs between a single-process step and a data-parallel one. The step driver calls these in order.
class Updater {
 public:
  [[nodiscard]] virtual const UpdateRequirements& requirements() const = 0;

  /// Returning false has the step planned again, with the requirements as they are now.
  virtual bool accept(const PlannedStep& /*step*/) { return true; }

  /// The bytes that the step needs beyond its plan.
  [[nodiscard]] virtual std::size_t unplanned_bytes() const { return 0; }

  /// Called when the step is known to fit, just before it runs.
  virtual void begin() {}

  /// The consumer for the trial pass of gradient clipping, and the norm that it measured.
  virtual GradientConsumer& measuring_consumer() = 0;
  virtual double norm(Findings& findings) = 0;
  /// The consumer for the real pass. `scale` is the factor from clipping.
  virtual GradientConsumer& updating_consumer(const Graph& graph, double scale) = 0;
  /// Called after the real pass. Like `norm`, it adds the gradients that were not finite to what the pass has found.
  virtual void finish(Findings& findings) = 0;

 protected:
  ~Updater() = default;
};

/// A type-erased update policy.
class AnyUpdatePolicy : public UpdateRequirements {
 public:
  /// Checks the policy's settings, and sets `extra`, `max_norm` and `skipped`.
  virtual void begin_step() = 0;

  /// The parameters that the policy lists explicitly, if any.
  [[nodiscard]] virtual ParameterImpls listed() const = 0;

  /// Whether the policy does nothing but apply rules. If so, `rule_for` gives a parameter's rule, if it has one.
  [[nodiscard]] virtual bool has_rules() const = 0;
  [[nodiscard]] virtual std::optional<RuleSpec> rule_for(const ParameterImpl& parameter) const = 0;

  virtual void update(const GradientSlab& part, double scale) = 0;

  /// Begins a step, and calls `use` with its Updater. If `runs` is false, the step is only planned.
  virtual void with_updater(bool runs, FunctionRef<void(Updater&)> use) = 0;

 protected:
  ~AnyUpdatePolicy() = default;
};

}  // namespace slimgrad::detail
