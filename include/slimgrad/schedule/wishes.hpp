#pragma once

#include <cstddef>
#include <optional>

#include "slimgrad/schedule/graph.hpp"

namespace slimgrad::detail {

/// All that planning needs to know of an update policy.
class Wishes {
 public:
  Slots extra;  // Parameters to update even if the graph lacks them.
  std::optional<double> max_norm;

  [[nodiscard]] virtual update::Intent intend(const Slot& slot) const = 0;

  /// What the policy holds throughout backward.
  [[nodiscard]] virtual std::size_t transit_bytes(const Graph& /*graph*/) const { return 0; }

 protected:
  Wishes() = default;
  Wishes(const Wishes&) = default;
  ~Wishes() = default;
};

/// Making one checks the policy's settings.
template <UpdatePolicy Policy>
class WishesOf final : public Wishes {
 public:
  explicit WishesOf(Policy& policy) : policy_(policy) {
    if constexpr (requires { policy.begin_step(); }) extra = policy.begin_step();
    if constexpr (requires { policy.max_norm(); }) max_norm = policy.max_norm();
  }

  [[nodiscard]] update::Intent intend(const Slot& slot) const override { return intent_of(policy_, slot); }

 private:
  Policy& policy_;
};

template <UpdatePolicy Policy, std::invocable<const Wishes&> Use>
auto with_wishes(Policy& policy, const Use& use) {
  if constexpr (RunsItsOwnSteps<Policy>) {
    return policy.with_wishes(use);
  } else {
    return use(WishesOf<Policy>(policy));
  }
}

}  // namespace slimgrad::detail
