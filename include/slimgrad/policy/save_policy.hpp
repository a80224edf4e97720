#pragma once

#include <atomic>
#include <concepts>
#include <forward_list>
#include <memory>
#include <span>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/core/access.hpp"
#include "slimgrad/detail/plan/save_tag.hpp"

namespace slimgrad {

namespace save {
struct Recompute;
}  // namespace save

/// A save policy decides whether each value that backward needs is kept, recomputed or offloaded. Its `place(values)`
/// gets them in forward order, and sets the `place` of each. Every choice gives the same numbers.
template <class Policy>
concept SavePolicy = requires(const Policy& policy, std::span<save::Value> values) { policy.place(values); };

namespace detail {

/// A policy that searches, as Budget does. It is asked twice: through `place` along with the other policies, and then
/// through `search` with an Estimator. A policy that is derived from Recompute has the last word itself.
template <class Policy>
concept PlacesByEstimate = requires(const Policy& policy, std::span<save::Value> values, Estimator& estimator) {
  Access::search(policy, values, estimator);
} && (std::same_as<Policy, save::Recompute> || !std::derived_from<Policy, save::Recompute>);

/// A type-erased save policy, which refers to `policy` without owning it.
template <Device D, SavePolicy Policy>
SaveTag borrowed_tag(const Policy& policy) {
  SaveTag tag{.policy = {std::shared_ptr<const void>(), &policy},
              .device = &device_info<D>,
              .estimates = PlacesByEstimate<Policy>,
              .at_most_keep = std::same_as<Policy, save::Recompute>};
#ifdef __cpp_rtti
  tag.type = &typeid(Policy);
#endif
  tag.place = [](const void* self, std::span<save::Value> values, [[maybe_unused]] Estimator* estimator) {
    if constexpr (PlacesByEstimate<Policy>) {
      if (estimator != nullptr) return Access::search(*static_cast<const Policy*>(self), values, *estimator);
    }
    static_cast<const Policy*>(self)->place(values);
  };
  tag.equal = []([[maybe_unused]] const void* a, [[maybe_unused]] const void* b) {
    // Only a policy's own operator counts: a base class's would overlook the rest of its settings.
    if constexpr (requires {
                    requires std::convertible_to<decltype(&Policy::operator==), bool (Policy::*)(const Policy&) const>;
                  }) {
      return *static_cast<const Policy*>(a) == *static_cast<const Policy*>(b);
    }
    return std::is_empty_v<Policy>;
  };
  if constexpr (requires { Access::open_store(policy, D{}); }) {
    tag.open_store = [](const void* self) -> std::unique_ptr<OffloadStore> {
      return Access::open_store(*static_cast<const Policy*>(self), D{});
    };
  }
  if constexpr (requires { Access::cost_per_byte(policy, D{}); }) {
    tag.cost_per_byte = Access::cost_per_byte(policy, D{});
    if (tag.cost_per_byte == 0) tag.open_store = nullptr;
  }
  return tag;
}

/// Where this thread remembers the last tag that it made for a policy of the same type.
[[gnu::noinline]] inline std::weak_ptr<const SaveTag>& latest_tag_of_type(const SaveTag& like) {
  struct Latest {
    decltype(SaveTag::place) type;
    std::weak_ptr<const SaveTag> tag;
  };
  auto& all = thread_wide<"latest save tags", std::forward_list<Latest>>();
  for (Latest& each : all) {
    if (each.type == like.place) return each.tag;
  }
  return all.emplace_front(Latest{like.place, {}}).tag;
}

/// A type-erased save policy that owns `policy`. Consecutive equal policies get the same tag, so that their regions are
/// planned as one and use one offload store.
template <Device D, SavePolicy Policy>
std::shared_ptr<const SaveTag> owning_tag(Policy policy) {
  const SaveTag wanted = borrowed_tag<D>(policy);
  std::weak_ptr<const SaveTag>& latest = latest_tag_of_type(wanted);
  if (auto tag = latest.lock(); tag && tag->is_like(wanted)) return tag;
  auto owned = std::make_shared<const Policy>(std::move(policy));
  auto tag = std::make_shared<SaveTag>(borrowed_tag<D>(*owned));
  tag->policy = std::move(owned);
  tag->serial = ++process_wide<"save tag count", std::atomic<std::uint64_t>>();
  latest = tag;
  return tag;
}

}  // namespace detail

}  // namespace slimgrad
