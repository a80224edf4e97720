#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "slimgrad/device/algorithms.hpp"
#include "slimgrad/memory/mailbox.hpp"
#include "slimgrad/schedule/update_policy.hpp"

namespace slimgrad::detail {

/// The squared Euclidean norm of several parameters' gradients taken as one vector.
template <Device D>
class SquaredNorm final : public GradientConsumer {
 public:
  explicit SquaredNorm(int workers = 1) : tallies_(workers) {}

  /// Counts the gradient that the slot stores plus `fresh`. Either may be missing.
  void add(const Slot& slot, const Buffer& fresh = {}) {
    add_squares(tallies_[0], slot.type, slot.shape(), slot.gradient.data(), fresh.data());
  }

  void take_whole(Slot& slot, const update::Intent& /*intent*/, Buffer fresh) override { add(slot, fresh); }

  void begin_slabs(Slot& /*slot*/) override {}

  void take_slab(const GradientSlab& slab) override {
    add_squares(tallies_[slab.worker], slab.slot->type, slab.place.shape, slab.values, nullptr);
  }

  void add(Type type, const Shape& shape, void* values) { add_squares(tallies_[0], type, shape, values, nullptr); }

  /// Only here does the host wait for the device.
  [[gnu::cold]] [[nodiscard]] double total() {
    double sum = 0;
    for (Tally& tally : tallies_) {
      tally.mailbox.wait();
      for (const Term& term : tally.terms) {
        sum += with_computed(term.type, [&]<Real T>(T) -> double { return *static_cast<const T*>(term.value); });
      }
    }
    return sum;
  }

 private:
  struct Term {
    Type type;
    const void* value;
  };

  /// Each worker has its own, so that the order of addition is fixed.
  struct Tally {
    Mailbox mailbox{device_info<D>};
    List<Term> terms;
  };

  [[gnu::cold]] [[gnu::noinline]] static void add_squares(Tally& tally, Type type, const Shape& shape, void* a,
                                                          void* b) {
    with_computed(type, [&]<Real T>(T) {
      const auto source = [&](void* data) { return data ? Source<T>(Region<T>({data, type}, shape)) : Source<T>(); };
      T& sum = tally.mailbox.template add<T>();
      tally.terms.push_back({type, &sum});
      map<T, D>(SquaredSum{}, shape, {source(a), source(b)}, {View<T>(&sum, Shape())});
    });
  }

  std::vector<Tally> tallies_;
};

/// The factor that brings `norm` down to `most`, as PyTorch computes it.
inline double clip_factor(std::string_view who, double norm, double most) {
  if (!std::isfinite(norm)) {
    fail<NonFiniteError>(who, ": the norm of the gradients is ", norm, " but must be finite; nothing was changed");
  }
  return std::min(1.0, most / (norm + 1e-6));
}

inline void check_max_norm(std::string_view who, double most) {
  if (!(most > 0)) fail<ValueError>(who, ": the largest norm is ", most, " but must be above 0");
}

}  // namespace slimgrad::detail
