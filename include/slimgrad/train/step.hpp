#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "slimgrad/schedule/visitor.hpp"
#include "slimgrad/update/in_backward.hpp"

// Updates from gradients that update::Accumulate has stored.

namespace slimgrad {
namespace detail {

struct Scale {
  double factor;

  template <Lane V>
  SLIMGRAD_FN V operator()(V x) const {
    return x * V(factor);
  }
};

template <Device D, UpdatePolicy Update>
void feed_stored_gradients(const Update& policy) {
  const Slots slots = begin_step(policy);
  std::vector<update::Intent> intents;
  intents.reserve(slots.size());
  std::int64_t live = 0;
  std::int64_t growth = 0;
  for (const auto& slot : slots) {
    const update::Intent& intent = intents.emplace_back(intent_of(policy, *slot));
    if (!intent.wanted) continue;
    live += static_cast<std::int64_t>(intent.state_bytes + (slot->is_pending() ? slot->bytes() : 0));
    growth = std::max(growth, live);
    live -= static_cast<std::int64_t>(slot->bytes());
  }
  allocator<D>().require_room("this step", growth);
  try {
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (intents[i].wanted) Updater<D, const Update>(policy, 1).take_whole(*slots[i], intents[i], {});
    }
  } catch (...) {
    rethrow_as_partial_step();
  }
}

}  // namespace detail

/// Applies each group's rule to the stored gradients, and frees them.
template <detail::HeldRule... Rules>
void step(detail::Group<Rules>... groups) {
  detail::feed_stored_gradients<Cpu>(update::InBackward<Rules...>(std::move(groups)...));
}

template <Module M, Rule R>
void step(const M& model, const R& rule) {
  step(group(model, rule));
}

/// Scales the stored gradients down to a joint norm of at most `max`, and returns the norm that they had.
template <Module M>
double clip_grad_norm(const M& model, double max) {
  detail::check_max_norm("clip_grad_norm", max);
  std::vector<ParameterHandle> handles = parameters(model);
  std::erase_if(handles, [](const ParameterHandle& handle) { return !handle.has_grad(); });
  detail::GradientNorm<Cpu> norm;
  for (const ParameterHandle& handle : handles) norm.add(detail::slot_of(handle));
  const detail::Scale scale{norm.clip_factor("clip_grad_norm", max)};
  if (scale.factor == 1) return norm.value();
  for (const ParameterHandle& handle : handles) {
    detail::Slot& slot = detail::slot_of(handle);
    detail::with_real(slot.type, [&]<Real T>(T) {
      const View<T> gradient(slot.gradient.as<T>(), slot.layout);
      detail::map<T, Cpu>(scale, slot.shape(), {gradient}, {gradient});
    });
  }
  return norm.value();
}

}  // namespace slimgrad
