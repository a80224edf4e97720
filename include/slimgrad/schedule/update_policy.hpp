#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "slimgrad/graph/slot.hpp"

namespace slimgrad {
namespace update {

/// What an update policy means to do with one parameter, said before anything runs.
struct Intent {
  bool wanted = true;           ///< If not, the parameter is frozen for this call.
  bool keeps_gradient = true;   ///< Whether the gradient is still stored afterwards.
  std::size_t state_bytes = 0;  ///< Optimizer state that the update will allocate.
};

/// A parameter's gradient, at the moment when it is complete and nothing will read the parameter again.
template <Real T, Device D>
class Gradient {
 public:
  explicit Gradient(detail::Slot& slot, double scale = 1) : slot_(&slot), scale_(scale) {}

  /// It may be changed in place.
  [[nodiscard]] View<T> values() const { return {slot_->gradient.as<T>(), slot_->layout}; }

  /// The factor that clipping asks for. It has not been applied to `values()`.
  [[nodiscard]] double scale() const { return scale_; }

  [[nodiscard]] detail::Slot& slot() const { return *slot_; }

 private:
  detail::Slot* slot_;
  double scale_;
};

}  // namespace update

/// `update` is called once for each parameter that has a gradient. Unless the policy also has
/// `Intent intend(const auto& parameter)`, every trainable parameter is wanted and its gradient stays stored.
template <class Policy>
concept UpdatePolicy =
    requires(Policy& policy, const update::Gradient<float, Cpu>& gradient) { policy.update(gradient); };

namespace detail {

using Slots = std::vector<std::shared_ptr<Slot>>;

template <UpdatePolicy Policy>
update::Intent intent_of(Policy& policy, const Slot& slot) {
  if (!slot.trainable) return {.wanted = false};
  if constexpr (requires { policy.intend(slot); }) return policy.intend(slot);
  return {};
}

/// Checks the policy's settings, and returns the parameters that it would update even if the graph lacks them.
template <UpdatePolicy Policy>
Slots begin_step(Policy& policy) {
  if constexpr (requires { policy.begin_step(); }) return policy.begin_step();
  return {};
}

template <UpdatePolicy Policy>
std::optional<double> max_norm_of(Policy& policy) {
  if constexpr (requires { policy.max_norm(); }) return policy.max_norm();
  return std::nullopt;
}

}  // namespace detail
}  // namespace slimgrad
