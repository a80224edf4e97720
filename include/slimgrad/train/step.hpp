#pragma once

// Updates from gradients that update::Accumulate has stored.

#include <algorithm>

#include "slimgrad/detail/exec/step_driver.hpp"
#include "slimgrad/policy/in_backward.hpp"

namespace slimgrad {

namespace detail {

/// The devices that hold a stored gradient of these parameters.
template <OnDemand = OnDemand{}>
List<const DeviceInfo*> devices_with_gradients(const ParameterImpls& parameters) {
  List<const DeviceInfo*> devices;
  for (const auto& parameter : parameters) {
    const auto is_own = [&](const DeviceInfo* device) { return *device == parameter->device; };
    if (parameter->has_gradient() && std::none_of(devices.begin(), devices.end(), is_own))
      devices.push_back(&parameter->device);
  }
  return devices;
}

}  // namespace detail

inline namespace SLIMGRAD_DEVICES {

/// The optimizer step for parameter groups: applies each group's rule to its stored gradients, and frees them.
template <detail::HeldRule... Rules>
void step(detail::Group<Rules>... groups) {
  const update::InBackward<Rules...> policy(std::move(groups)...);
  const detail::ParameterImpls stored = policy.begin_step();
  detail::Findings findings;
  const auto apply = [&](const detail::DeviceInfo& device, bool runs) {
    detail::with_device("step", device, [&]<Device D>(D) {
      auto erased = detail::erase<D>(policy);
      detail::apply_stored_gradients<D>(stored, erased, runs, findings);
    });
  };
  const detail::List<const detail::DeviceInfo*> devices = detail::devices_with_gradients(stored);
  // Later devices are checked first, so that a step that is refused has changed nothing.
  for (int i = 1; i < devices.size(); ++i) apply(*devices[i], false);
  for (int i = 0; i < devices.size(); ++i) {
    try {
      apply(*devices[i], true);
    } catch (...) {
      if (i > 0) detail::rethrow_as_partial_step();
      throw;
    }
  }
  findings.check_step("step");
}

/// The optimizer step: applies one rule to all the stored gradients of a model, and frees them.
template <Module M, Rule R>
void step(const M& model, const R& rule) {
  step(group(model, rule));
}

}  // namespace SLIMGRAD_DEVICES

}  // namespace slimgrad
