#pragma once

// Updates from gradients that update::Accumulate has stored.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "slimgrad/memory/activity.hpp"
#include "slimgrad/schedule/visitor.hpp"
#include "slimgrad/update/in_backward.hpp"

namespace slimgrad {
namespace detail {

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

}  // namespace SLIMGRAD_DEVICES
}  // namespace slimgrad
