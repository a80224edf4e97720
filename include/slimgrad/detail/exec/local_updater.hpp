#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "slimgrad/detail/exec/gradient_norm.hpp"
#include "slimgrad/detail/exec/updater.hpp"

namespace slimgrad::detail {

/// Passes complete gradients on to an update policy.
template <Device D>
class PolicyConsumer final : public GradientConsumer {
 public:
  PolicyConsumer(AnyUpdatePolicy& policy, double scale) : policy_(policy), scale_(scale) {}

  void take_whole(ParameterImpl& parameter, const UpdateIntent& intent, Buffer fresh) override {
    if (fresh) parameter.gradient = std::move(fresh);
    Buffer scratch;
    if (intent.scratch_bytes > 0) {
      scratch = {allocator<D>(),
                 intent.scratch_bytes,
                 {Category::Temporary, "update", Shape(intent.scratch_bytes), parameter.sequence}};
    }
    take_slab({&parameter, parameter.layout, parameter.gradient.data(), 0, scratch.data(), nullptr, false});
    if (!intent.keeps_gradient) parameter.gradient = {};
  }

  void begin_slabs(ParameterImpl& parameter) override {
    if (const std::optional<RuleSpec> rule = policy_.rule_for(parameter)) begin_update<D>(parameter, *rule);
  }

  void take_slab(const GradientSlab& slab) override {
    [[maybe_unused]] const typename Backend<D>::Scope scope;
    policy_.update(slab, scale_);
  }

 private:
  AnyUpdatePolicy& policy_;
  double scale_;
};

/// The Updater of a step that involves no other process.
template <Device D>
class LocalUpdater final : public Updater {
 public:
  explicit LocalUpdater(AnyUpdatePolicy& policy) : policy_(policy) { policy.begin_step(); }

  [[nodiscard]] const UpdateRequirements& requirements() const override { return policy_; }

  GradientConsumer& measuring_consumer() override {
    norm_ = std::make_unique<SquaredNorm<D>>(Backend<D>::slab_limits().workers);
    return *norm_;
  }

  double squared_norm() override { return std::exchange(norm_, nullptr)->total(); }
  GradientConsumer& updating_consumer(double scale) override { return consumer_.emplace(policy_, scale); }

 private:
  AnyUpdatePolicy& policy_;
  std::unique_ptr<SquaredNorm<D>> norm_;
  std::optional<PolicyConsumer<D>> consumer_;
};

inline namespace engine {

template <Device D>
void with_local_updater(AnyUpdatePolicy& policy, FunctionRef<void(Updater&)> use) {
  LocalUpdater<D> updater(policy);
  use(updater);
}
SLIMGRAD_ENTRY_FOR_DEVICES(with_local_updater);

}  // namespace engine

}  // namespace slimgrad::detail
