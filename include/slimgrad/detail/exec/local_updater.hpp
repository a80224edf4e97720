#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "slimgrad/detail/exec/gradient_norm.hpp"
#include "slimgrad/detail/exec/updater.hpp"
#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// Replaces the float gradient of a low-precision parameter with one of its own type, and returns the old one.
template <Device D>
[[gnu::cold]] Buffer round_gradient(ParameterImpl& parameter) {
  const Buffer rounded(allocator<D>(), parameter.bytes(), parameter.gradient.purpose());
  copy<float, D>(parameter.shape(), parameter.stored_gradient<float>(),
                 {parameter.region<float>(rounded.data(), parameter.layout), Write::Assign,
                  parameter.gradient_rounding().for_term(parameter.additions++)});
  return std::exchange(parameter.gradient, rounded);
}

/// Passes complete gradients on to an update policy.
template <Device D>
class PolicyConsumer final : public GradientConsumer {
 public:
  UpdateFlags flags{device_info<D>};
  double scale = 1;  // The factor from clipping.

  explicit PolicyConsumer(AnyUpdatePolicy& policy) : policy_(policy) {}

  void watch_updated(const Graph& graph) {
    for (const Vertex& vertex : graph.vertices) {
      if (vertex.updated) flags.watch(vertex.parameter(), vertex.intent);
    }
  }

  void take_whole(ParameterImpl& parameter, const UpdateIntent& intent, Buffer fresh) override {
    if (fresh) parameter.gradient = std::move(fresh);
    const RowGradient taken_in = std::exchange(parameter.rows, {});
    if (intent.only_stores) return;
    // It is freed after the update, as `update_footprint` plans.
    const Buffer upcast = parameter.gradient_type() != parameter.type ? round_gradient<D>(parameter) : Buffer();
    const Buffer scratch = scratch_for(parameter, intent);
    take_slab({&parameter, parameter.layout, parameter.gradient.data(), 0, scratch.data(), nullptr, false});
    if (!intent.keeps_gradient) parameter.gradient = {};
  }

  [[gnu::cold]] void take_rows(ParameterImpl& parameter, const UpdateIntent& intent, RowGradient fresh) override {
    if (fresh) std::swap(parameter.rows, fresh);
    if (intent.only_stores) return;
    const Buffer scratch = scratch_for(parameter, intent);
    GradientSlab slab{.parameter = &parameter,
                      .place = Layout(Shape(parameter.rows.count, parameter.shape()[1])),
                      .values = parameter.rows.values.data(),
                      .scratch = scratch.byte(intent.scratch_bytes),
                      .has_begun = false,
                      .is_sparse = true};
    if (is_low_precision(parameter.type)) {
      slab.values = scratch.data();
      copy<float, D>(slab.place.shape, parameter.values_of<float>(parameter.rows),
                     parameter.region<float>(slab.values, slab.place));
    }
    take_slab(slab);
    if (!intent.keeps_gradient) parameter.rows = {};
  }

  void begin_slabs(ParameterImpl& parameter) override {
    if (const std::optional<RuleSpec> rule = policy_.rule_for(parameter)) begin_update<D>(parameter, *rule);
  }

  void take_slab(const GradientSlab& slab) override {
    [[maybe_unused]] const typename Backend<D>::Scope scope;
    policy_.update(slab, scale);
  }

 private:
  static Buffer scratch_for(const ParameterImpl& parameter, const UpdateIntent& intent) {
    const std::size_t bytes = intent.scratch_bytes + intent.window_bytes;
    if (bytes == 0) return {};
    return {allocator<D>(), bytes, {Category::Temporary, "update", Shape(bytes), parameter.sequence}};
  }

  AnyUpdatePolicy& policy_;
};

/// The Updater of a step that involves no other process.
template <Device D>
class LocalUpdater final : public Updater {
 public:
  explicit LocalUpdater(AnyUpdatePolicy& policy) : policy_(policy) { policy.begin_step(); }

  [[nodiscard]] const UpdateRequirements& requirements() const override { return policy_; }

  GradientConsumer& measuring_consumer() override {
    norm_ = std::make_unique<GradientNorm<D>>(Backend<D>::slab_limits().workers);
    return *norm_;
  }

  double norm(Findings& findings) override { return std::exchange(norm_, nullptr)->total(findings); }

  GradientConsumer& updating_consumer(const Graph& graph, double scale) override {
    consumer_.scale = scale;
    consumer_.watch_updated(graph);
    return consumer_;
  }

  void finish(Findings& findings) override { consumer_.flags.collect(findings); }

 private:
  AnyUpdatePolicy& policy_;
  std::unique_ptr<GradientNorm<D>> norm_;
  PolicyConsumer<D> consumer_{policy_};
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
