#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include "slimgrad/tensor/module.hpp"

namespace slimgrad {
namespace detail {

struct Blend {
  double fraction;

  template <Lane V>
  SLIMGRAD_FN V operator()(V from, V to) const {
    return fma(V(fraction), from - to, to);
  }
};

template <Element T, Device D>
void blend_into(Slot& source, Slot& target, double fraction) {
  const Buffer near = &source.device == &target.device
                          ? source.value
                          : copy_across(source.device, source.value.data(), source.bytes(), target.device,
                                        target.purpose(Category::Temporary, "copy_weights"));
  const Region<const T> from = source.region<T>(near.data(), source.layout);
  if (target.is_vacant())
    target.set(Buffer(target.device.allocator(), target.bytes(), target.purpose(Category::Parameter, "copy_weights")));
  const Region<T> to = target.edit<T>();
  ++target.version;  // As after `assign`, so that ranks do not take it for a step of their own.
  if constexpr (Real<T>) {
    if (fraction < 1) return map<T, D>(Blend{fraction}, to.shape(), {from, to}, {{to, Write::Store, target.dither()}});
  }
  copy<T, D>(to.shape(), from, to);
}

}  // namespace detail

inline namespace SLIMGRAD_DEVICES {

/// Moves each weight and statistic of `to` that `fraction` of the way to the one in `from`: a copy at 1, a moving
/// average below it. Gradients and optimizer state stay as they are.
template <Module From, Module To>
void copy_weights(const From& from, To& to, double fraction = 1) {
  detail::require_fraction("copy_weights", "the fraction", fraction);
  const std::vector<NamedParameter> sources = detail::all_fields(from);
  const std::vector<NamedParameter> targets = detail::all_fields(to);
  detail::check_same_fields("copy_weights", sources, targets, false);

  std::unordered_map<detail::Slot*, detail::Slot*> source_of;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    detail::Slot& source = detail::slot_of(sources[i].second);
    detail::Slot& target = detail::slot_of(targets[i].second);
    if (source_of.emplace(&target, &source).first->second != &source) {
      detail::fail<ShapeError>("copy_weights: '", targets[i].first, "' is tied in the target but not in the source");
    }
    source.materialize();
    if (fraction < 1 || !target.is_vacant()) target.materialize();
  }
  for (const NamedParameter& field : targets) {
    const auto pair = source_of.extract(&detail::slot_of(field.second));
    if (pair.empty() || pair.key() == pair.mapped()) continue;
    detail::Slot& source = *pair.mapped();
    detail::Slot& target = *pair.key();
    detail::with_device("copy_weights", target.device, [&]<Device D>(D) {
      if (target.type == detail::Type::Int64) return detail::blend_into<std::int64_t, D>(source, target, fraction);
      detail::with_computed(target.type, [&]<Real T>(T) { detail::blend_into<T, D>(source, target, fraction); });
    });
  }
}

}  // namespace SLIMGRAD_DEVICES
}  // namespace slimgrad
