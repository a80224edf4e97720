#pragma once

#include <cmath>
#include <string_view>

#include "slimgrad/train/step.hpp"

namespace slimgrad::inline SLIMGRAD_DEVICES {

/// Scales the stored gradients down to a total L2 norm of at most `max`, and returns the norm that they had.
template <Module M>
double clip_grad_norm(const M& model, double max) {
  constexpr std::string_view who = "clip_grad_norm";
  detail::check_max_norm(who, max);
  const detail::ParameterImpls all = detail::parameters_of(detail::weight_fields(model));
  detail::Findings findings;
  double norm = 0;
  for (const detail::DeviceInfo* device : detail::devices_with_gradients(all)) {
    norm = std::hypot(
        norm, detail::with_device(who, *device, [&]<Device D>(D) { return detail::stored_norm<D>(all, findings); }));
  }
  const double factor = detail::clip_factor(who, norm, max, findings);
  for (const auto& parameter : all) {
    if (factor == 1 || !parameter->has_gradient()) continue;
    detail::with_device(who, parameter->device, [&]<Device D>(D) { detail::scale_gradient<D>(*parameter, factor); });
  }
  return norm;
}

}  // namespace slimgrad::inline SLIMGRAD_DEVICES
