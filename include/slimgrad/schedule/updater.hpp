#pragma once

#include <utility>

#include "slimgrad/schedule/update_policy.hpp"

namespace slimgrad::detail {

/// Passes complete gradients on to an update policy.
template <Device D, UpdatePolicy Update>
class Updater final : public GradientConsumer {
 public:
  Updater(Update& policy, double scale) : policy_(policy), scale_(scale) {}

  void take_whole(Slot& slot, const update::Intent& intent, Buffer fresh) override {
    if (fresh) slot.gradient = std::move(fresh);
    Buffer scratch;
    if (intent.scratch_bytes > 0)
      scratch = {allocator<D>(),
                 intent.scratch_bytes,
                 {Category::Temporary, "update", Shape(intent.scratch_bytes), slot.sequence}};
    hand_over({&slot, slot.layout, slot.gradient.data(), 0, scratch.data(), nullptr, false});
    if (!intent.keeps_gradient) slot.gradient = {};
  }

  void begin_slabs([[maybe_unused]] Slot& slot) override {
    if constexpr (TakesSlabs<Update>) policy_.template begin_slabs<D>(slot);
  }

  void take_slab(const GradientSlab& slab) override { hand_over(slab); }

 private:
  void hand_over(const GradientSlab& part) {
    [[maybe_unused]] const typename Backend<D>::Scope scope;
    with_real(part.slot->type, [&]<Real T>(T) {
      if constexpr (UpdatesOn<Update, D, T>) policy_.update(update::Gradient<T, D>(part, scale_));
    });
  }

  Update& policy_;
  double scale_;
};

}  // namespace slimgrad::detail
