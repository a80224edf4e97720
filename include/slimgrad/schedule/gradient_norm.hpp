#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>

#include "slimgrad/graph/slot.hpp"

namespace slimgrad::detail {

/// The Euclidean norm of several parameters' gradients taken as one vector.
template <Device D>
class GradientNorm {
 public:
  /// Counts the gradient that the slot stores plus `fresh`. Either may be missing.
  void add(const Slot& slot, const Buffer& fresh = {}) {
    squares_ += with_real(slot.type, [&]<Real T>(T) -> double {
      const auto source = [&](const Buffer& buffer) {
        return buffer ? Source<T>(View<T>(buffer.as<T>(), slot.layout)) : Source<T>();
      };
      const Buffer sum = make_buffer<T, D>(1, Category::Temporary);
      map<T, D>(SquaredSum{}, slot.shape(), {source(slot.gradient), source(fresh)}, {View<T>(sum.as<T>(), Shape())});
      return download_one<T, D>(sum.as<T>());
    });
  }

  [[nodiscard]] double value() const { return std::sqrt(squares_); }

  /// The factor that brings the norm down to `most`, as PyTorch computes it.
  [[nodiscard]] double clip_factor(std::string_view who, double most) const {
    if (!std::isfinite(squares_)) {
      fail<NonFiniteError>(who, ": the norm of the gradients is ", value(), " but must be finite; nothing was changed");
    }
    return std::min(1.0, most / (value() + 1e-6));
  }

 private:
  double squares_ = 0;
};

inline void check_max_norm(std::string_view who, double most) {
  if (!(most > 0)) fail<ValueError>(who, ": the largest norm is ", most, " but must be above 0");
}

}  // namespace slimgrad::detail
