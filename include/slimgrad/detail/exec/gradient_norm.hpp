#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/exec/gradient_consumer.hpp"
#include "slimgrad/detail/storage/readback_buffer.hpp"

namespace slimgrad::detail {

/// The squared Euclidean norm of several parameters' gradients taken as one vector.
template <Device D>
class SquaredNorm final : public GradientConsumer {
 public:
  explicit SquaredNorm(int workers = 1) : tallies_(workers) {}

  /// Counts the gradient that the parameter stores plus `fresh`. Either may be missing.
  void add(const ParameterImpl& parameter, const Buffer& fresh = {}) {
    add_squares(tallies_[0], parameter.type, parameter.shape(), parameter.gradient.data(), fresh.data());
  }

  void take_whole(ParameterImpl& parameter, const UpdateIntent& /*intent*/, Buffer fresh) override {
    add(parameter, fresh);
  }

  void begin_slabs(ParameterImpl& /*parameter*/) override {}

  void take_slab(const GradientSlab& slab) override {
    add_squares(tallies_[slab.worker], slab.parameter->type, slab.place.shape, slab.values, nullptr);
  }

  void add(Type type, const Shape& shape, void* values) { add_squares(tallies_[0], type, shape, values, nullptr); }

  /// Only here does the host wait for the device.
  [[gnu::cold]] [[nodiscard]] double total() {
    double sum = 0;
    for (Tally& tally : tallies_) {
      tally.readback.wait();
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

  /// Each worker has its own partial sums, so that the order of addition is fixed.
  struct Tally {
    ReadbackBuffer readback{device_info<D>};
    List<Term> terms;
  };

  [[gnu::cold]] [[gnu::noinline]] static void add_squares(Tally& tally, Type type, const Shape& shape, void* a,
                                                          void* b) {
    with_computed(type, [&]<Real T>(T) {
      const auto source = [&](void* data) { return data ? Source<T>(Region<T>({data, type}, shape)) : Source<T>(); };
      T& sum = tally.readback.template add<T>();
      tally.terms.push_back({type, &sum});
      map<T, D>(SquaredSum{}, shape, {source(a), source(b)}, {View<T>(&sum, Shape())});
    });
  }

  std::vector<Tally> tallies_;
};

/// The factor that brings `norm` down to `most`, as PyTorch's `clip_grad_norm_` computes it.
inline double clip_factor(std::string_view who, double norm, double most) {
  if (!std::isfinite(norm)) {
    fail<NonFiniteError>(who, ": the norm of the gradients is ", norm, " but must be finite; nothing was changed");
  }
  return std::min(1.0, most / (norm + 1e-6));
}

inline void check_max_norm(std::string_view who, double most) {
  if (!(most > 0)) fail<ValueError>(who, ": the largest norm is ", most, " but must be above 0");
}

inline namespace engine {

/// The squared norm of the stored gradients that are on D.
template <Device D>
double squared_stored_norm(const ParameterImpls& parameters) {
  SquaredNorm<D> norm;
  for (const auto& parameter : parameters) {
    if (parameter->gradient && parameter->device == device_info<D>) norm.add(*parameter);
  }
  return norm.total();
}
SLIMGRAD_ENTRY_FOR_DEVICES(squared_stored_norm);

template <Device D>
void scale_gradient(ParameterImpl& parameter, double factor) {
  with_computed(parameter.type, [&]<Real T>(T) {
    const Region<T> gradient = parameter.region<T>(parameter.gradient.data(), parameter.layout);
    map<T, D>(Times{}, parameter.shape(), {gradient, static_cast<T>(factor)}, {gradient});
  });
}
SLIMGRAD_ENTRY_FOR_DEVICES(scale_gradient);

}  // namespace engine

}  // namespace slimgrad::detail
