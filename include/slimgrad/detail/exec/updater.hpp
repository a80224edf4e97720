#pragma once

#include <optional>

#include "slimgrad/detail/exec/rule_state.hpp"

namespace slimgrad::detail {

struct PlannedStep;

/// All that differs between steps of one process and of several. The step driver calls these in order.
class Updater {
 public:
  [[nodiscard]] virtual const UpdateRequirements& requirements() const = 0;

  /// False has the step planned again, with the requirements as they are now.
  virtual bool accept(const PlannedStep& /*step*/) { return true; }

  /// What the step needs beyond its plan.
  [[nodiscard]] virtual std::size_t unplanned_bytes() const { return 0; }

  /// The step fits, and is about to run.
  virtual void begin() {}

  /// For the trial pass of clipping, and its result.
  virtual GradientConsumer& measuring_consumer() = 0;
  virtual double squared_norm() = 0;

  /// For the real pass. `scale` is the factor from clipping.
  virtual GradientConsumer& updating_consumer(double scale) = 0;

  /// After the real pass.
  virtual void finish() {}

 protected:
  ~Updater() = default;
};

/// An update policy without its type.
class AnyUpdatePolicy : public UpdateRequirements {
 public:
  /// Checks the policy's settings, and sets `extra` and `max_norm`.
  virtual void begin_step() = 0;

  /// The parameters that it names, if it does.
  [[nodiscard]] virtual ParameterImpls listed() const = 0;

  /// Whether all that it does is to apply rules, and then the rule of a parameter that has one.
  [[nodiscard]] virtual bool has_rules() const = 0;
  [[nodiscard]] virtual std::optional<RuleSpec> rule_for(const ParameterImpl& parameter) const = 0;

  virtual void update(const GradientSlab& part, double scale) = 0;

  /// Begins a step, and calls `use` with its Updater. Unless the step `runs`, it is only planned.
  virtual void with_updater(bool runs, FunctionRef<void(Updater&)> use) = 0;

 protected:
  ~AnyUpdatePolicy() = default;
};

}  // namespace slimgrad::detail
