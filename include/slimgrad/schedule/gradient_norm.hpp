#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>

#include "slimgrad/core/list.hpp"
#include "slimgrad/schedule/update_policy.hpp"

namespace slimgrad::detail {

/// The Euclidean norm of several parameters' gradients taken as one vector.
template <Device D>
class GradientNorm final : public GradientConsumer {
 public:
  explicit GradientNorm(int workers = 1) : squares_(workers) {}

  /// Counts the gradient that the slot stores plus `fresh`. Either may be missing.
  void add(const Slot& slot, const Buffer& fresh = {}) {
    const Buffer sum(allocator<D>(), size_of(slot.type), Category::Temporary);
    squares_[0] += sum_of_squares(slot.type, slot.shape(), slot.gradient.data(), fresh.data(), sum.data());
  }

  void take_whole(Slot& slot, const update::Intent& /*intent*/, Buffer fresh) override { add(slot, fresh); }
  void begin_slabs(Slot& /*slot*/) override {}

  void take_slab(const GradientSlab& slab) override {
    squares_[slab.worker] += sum_of_squares(slab.slot->type, slab.place.shape, slab.values, nullptr, slab.spare);
  }

  [[nodiscard]] double value() const {
    double total = 0;
    for (const double squares : squares_) total += squares;
    return std::sqrt(total);
  }

  /// The factor that brings the norm down to `most`, as PyTorch computes it.
  [[nodiscard]] double clip_factor(std::string_view who, double most) const {
    if (!std::isfinite(value())) {
      fail<NonFiniteError>(who, ": the norm of the gradients is ", value(), " but must be finite; nothing was changed");
    }
    return std::min(1.0, most / (value() + 1e-6));
  }

 private:
  [[gnu::noinline]] static double sum_of_squares(Type type, const Shape& shape, void* a, void* b, void* sum) {
    return with_real(type, [&]<Real T>(T) -> double {
      const auto source = [&](void* data) {
        return data ? Source<T>(View<T>(static_cast<T*>(data), shape)) : Source<T>();
      };
      map<T, D>(SquaredSum{}, shape, {source(a), source(b)}, {View<T>(static_cast<T*>(sum), Shape())});
      return download_one<T, D>(static_cast<T*>(sum));
    });
  }

  List<double> squares_;  // One sum for each worker, so that the order of addition is fixed.
};

inline void check_max_norm(std::string_view who, double most) {
  if (!(most > 0)) fail<ValueError>(who, ": the largest norm is ", most, " but must be above 0");
}

}  // namespace slimgrad::detail
