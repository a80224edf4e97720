#pragma once

#include <optional>
#include <type_traits>

#include "slimgrad/detail/exec/local_updater.hpp"
#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/optim/rule.hpp"

namespace slimgrad {

namespace update {

class Accumulate;

/// What an update policy will do with one parameter, declared before anything runs.
struct Intent {
  bool wanted = true;             ///< If not, the parameter is frozen for this call.
  bool keeps_gradient = true;     ///< Whether the gradient is still stored afterwards.
  detail::UpdateIntent opaque{};  ///< What an inner InBackward needs. A policy that forwards its Intent passes this on.
};

/// A parameter's gradient, at the moment when it is complete and nothing will read the parameter again.
template <Real T, Device D>
class Gradient {
 public:
  /// The gradient's elements, which the policy may change in place.
  [[nodiscard]] View<T> values() const { return {static_cast<T*>(inner_.values), inner_.place.shape}; }

  /// The factor that clipping asks for. It has not been applied to `values()`.
  [[nodiscard]] double scale() const { return scale_; }

 private:
  friend detail::Access;

  Gradient(detail::Access /*key*/, const detail::GradientSlab& part, double scale) : inner_(part), scale_(scale) {}

  const detail::GradientSlab& inner_;
  double scale_;
};

}  // namespace update

namespace detail {

template <class Policy, class D, class T = float>
concept UpdatesOn = requires(Policy& policy, const update::Gradient<T, D>& gradient) { policy.update(gradient); };

/// A policy that has no `update` and makes its own AnyUpdatePolicy, as DataParallel does.
template <class Policy>
concept ErasesItself = requires(Policy& policy) { Access::erased(policy); };

}  // namespace detail

/// An update policy decides what `backward` does with gradients. Its `update(Gradient)` is called once for each
/// parameter that has one. Unless the policy also has `Intent intend(const auto& parameter)`, every trainable parameter
/// is wanted and its gradient stays stored.
template <class Policy>
concept UpdatePolicy =
    detail::UpdatesOn<Policy, Cpu> || detail::UpdatesOn<Policy, Cuda> || detail::ErasesItself<Policy>;

namespace detail {

/// A type-erased reference to an update policy. It is the only part of a step that is compiled for the policy's type.
template <Device D, UpdatePolicy Policy>
class ErasedPolicy : public AnyUpdatePolicy {
 public:
  using DeviceType = D;

  explicit ErasedPolicy(Policy& policy) : policy_(policy) {}

  [[gnu::noinline]] void begin_step() final {
    if constexpr (requires { policy_.begin_step(); }) extra = policy_.begin_step();
    if constexpr (requires { policy_.max_norm(); }) max_norm = policy_.max_norm();
    if constexpr (requires { Access::skipped(policy_); }) skipped = Access::skipped(policy_);
  }

  [[nodiscard]] UpdateIntent intend(const ParameterImpl& parameter) const final {
    if (!parameter.trainable) return {.wanted = false};
    update::Intent said;
    if constexpr (requires { policy_.intend(parameter); }) said = policy_.intend(parameter);
    if (said.wanted) {
      require_updatable(parameter);
      require_takes(parameter, "backward", "the policy's update does not take a Gradient",
                    []<Real T, Device On>(T, On) { return UpdatesOn<Policy, On, T>; });
    }
    UpdateIntent intent = said.opaque;
    intent.wanted = said.wanted;
    intent.keeps_gradient = said.keeps_gradient;
    intent.takes_slabs = intent.takes_slabs && applies_rules;
    intent.only_stores = std::same_as<std::remove_const_t<Policy>, update::Accumulate>;
    return intent;
  }

  [[nodiscard]] ParameterImpls listed() const final {
    if constexpr (requires { Access::listed(policy_); }) return Access::listed(policy_);
    return {};
  }

  [[nodiscard]] bool has_rules() const final { return applies_rules; }

  [[nodiscard]] std::optional<RuleSpec> rule_for([[maybe_unused]] const ParameterImpl& parameter) const final {
    if constexpr (applies_rules) return Access::rule_for(policy_, parameter);
    return std::nullopt;
  }

  [[gnu::noinline]] void update(const GradientSlab& part, [[maybe_unused]] double scale) final {
    with_real(part.parameter->type, [&]<Real T>(T) {
      if constexpr (UpdatesOn<Policy, D, T>) policy_.update(Access::make<update::Gradient<T, D>>(part, scale));
    });
  }

  void with_updater(bool /*runs*/, FunctionRef<void(Updater&)> use) override { with_local_updater<D>(*this, use); }

 private:
  static constexpr bool applies_rules =
      requires(Policy& policy, const ParameterImpl& parameter) { Access::rule_for(policy, parameter); };

  Policy& policy_;
};

/// The policy as an AnyUpdatePolicy, for a loss on D.
template <Device D, UpdatePolicy Policy>
auto erase(Policy& policy) {
  if constexpr (ErasesItself<Policy>) {
    static_assert(
        std::same_as<typename decltype(Access::erased(policy))::DeviceType, D>,
        "slimgrad: a loss on sg::Cpu needs an sg::MpiCommunicator, and one on sg::Cuda an sg::NcclCommunicator");
    return Access::erased(policy);
  } else {
    return ErasedPolicy<D, Policy>(policy);
  }
}

}  // namespace detail

}  // namespace slimgrad
