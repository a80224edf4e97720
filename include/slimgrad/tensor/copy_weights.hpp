#pragma once

#include "slimgrad/detail/exec/blend.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad::inline SLIMGRAD_DEVICES {

/// Sets each weight and running statistic to `to + fraction * (from - to)`: a copy at 1, and an exponential moving
/// average below it. The fields must match. Gradients and optimizer state stay as they are.
template <Module From, Module To>
void copy_weights(const From& from, To& to, double fraction = 1) {
  detail::require_fraction("copy_weights", "the fraction", fraction);
  const auto blend = [&](detail::ParameterImpl& source, detail::ParameterImpl& target) {
    detail::with_device("copy_weights", target.device,
                        [&]<Device D>(D) { detail::blend<D>(source, target, fraction); });
  };
  detail::pair_weights(detail::all_fields(from), detail::all_fields(to), fraction, blend);
}

}  // namespace slimgrad::inline SLIMGRAD_DEVICES
