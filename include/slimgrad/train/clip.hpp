#pragma once

#include <cmath>
#include <string_view>

#include "slimgrad/train/step.hpp"

namespace slimgrad::inline SLIMGRAD_DEVICES {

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
  const double factor = detail::clip_factor(who, norm, max);
  if (factor == 1) return norm;
  for (const auto& slot : slots) {
    detail::with_device(who, slot->device, [&]<Device D>(D) {
      detail::with_computed(slot->type, [&]<Real T>(T) {
        const detail::Region<T> gradient = slot->template region<T>(slot->gradient.data(), slot->layout);
        detail::map<T, D>(detail::Times{}, slot->shape(), {gradient, static_cast<T>(factor)}, {gradient});
      });
    });
  }
  return norm;
}

}  // namespace slimgrad::inline SLIMGRAD_DEVICES
