#pragma once

// Updates from gradients that update::Accumulate has stored.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "slimgrad/memory/activity.hpp"
#include "slimgrad/schedule/visitor.hpp"
#include "slimgrad/update/in_backward.hpp"

namespace slimgrad {
namespace detail {

struct Scale {
  double factor;

  template <Lane V>
  SLIMGRAD_FN V operator()(V x) const {
    return x * V(factor);
  }
};

/// The devices that the slots are on.
inline List<const DeviceInfo*> devices_of(const Slots& slots) {
  List<const DeviceInfo*> devices;
  for (const auto& slot : slots) {
    if (std::find(devices.begin(), devices.end(), &slot->device) == devices.end()) devices.push_back(&slot->device);
  }
  return devices;
}

inline void require_room_to_update(const DeviceInfo& device, const Slots& slots,
                                   const std::vector<update::Intent>& intents) {
  std::int64_t live = 0;
  std::int64_t growth = 0;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    Slot& slot = *slots[i];
    if (!intents[i].wanted || &slot.device != &device) continue;
    live += static_cast<std::int64_t>(intents[i].state_bytes + (slot.is_pending() ? slot.bytes() : 0));
    growth = std::max(growth, live + static_cast<std::int64_t>(intents[i].scratch_bytes));
    live -= static_cast<std::int64_t>(slot.bytes());
  }
  try {
    device.allocator().require_room("this step", growth);
  } catch (NoRoom& error) {
    append_to(error, ". The rule's state needs that room; freeze some parameters, or use a rule with less state");
    throw;
  }
}

}  // namespace detail

inline namespace SLIMGRAD_DEVICES {

/// Applies each group's rule to the stored gradients, and frees them.
template <detail::HeldRule... Rules>
void step(detail::Group<Rules>... groups) {
  using Policy = const update::InBackward<Rules...>;
  Policy policy(std::move(groups)...);
  const detail::Slots slots = policy.begin_step();
  std::vector<update::Intent> intents;
  intents.reserve(slots.size());
  for (const auto& slot : slots) intents.push_back(detail::intent_of(policy, *slot));
  for (const detail::DeviceInfo* device : detail::devices_of(slots)) {
    detail::with_device("step", *device, [&](auto) { detail::require_room_to_update(*device, slots, intents); });
  }
  try {
    for (const detail::DeviceInfo* device : detail::devices_of(slots)) {
      const detail::Stage stage(device->allocator(), "step");
      for (std::size_t i = 0; i < slots.size(); ++i) {
        if (!intents[i].wanted || &slots[i]->device != device) continue;
        detail::with_device("step", *device, [&]<Device D>(D) {
          detail::Updater<D, Policy>(policy, 1).take_whole(*slots[i], intents[i], {});
        });
      }
    }
  } catch (...) {
    detail::rethrow_as_partial_step();
  }
}

template <Module M, Rule R>
void step(const M& model, const R& rule) {
  step(group(model, rule));
}

/// Scales the stored gradients down to a joint norm of at most `max`, and returns the norm that they had.
template <Module M>
double clip_grad_norm(const M& model, double max) {
  constexpr std::string_view who = "clip_grad_norm";
  detail::check_max_norm(who, max);
  detail::Slots slots;
  for (const ParameterHandle& handle : parameters(model)) {
    if (handle.has_grad()) slots.push_back(detail::Access::slot(handle));
  }
  double squares = 0;
  for (const detail::DeviceInfo* device : detail::devices_of(slots)) {
    squares += detail::with_device(who, *device, [&]<Device D>(D) {
      detail::SquaredNorm<D> norm;
      for (const auto& slot : slots) {
        if (&slot->device == device) norm.add(*slot);
      }
      return norm.total();
    });
  }
  const double norm = std::sqrt(squares);
  const detail::Scale scale{detail::clip_factor(who, norm, max)};
  if (scale.factor == 1) return norm;
  for (const auto& slot : slots) {
    detail::with_device(who, slot->device, [&]<Device D>(D) {
      detail::with_computed(slot->type, [&]<Real T>(T) {
        const detail::Region<T> gradient = slot->template region<T>(slot->gradient.data(), slot->layout);
        detail::map<T, D>(scale, slot->shape(), {gradient}, {gradient});
      });
    });
  }
  return norm;
}

}  // namespace SLIMGRAD_DEVICES
}  // namespace slimgrad
