#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/exec/gradient_consumer.hpp"
#include "slimgrad/detail/exec/non_finite.hpp"
#include "slimgrad/detail/storage/readback_buffer.hpp"

namespace slimgrad::detail {

/// The terms of a sum of squares, as two sums that cannot overflow: that of the ordinary elements, and that of the huge
/// ones scaled down (Blue, 1978).
struct SplitSquares {
  double threshold;
  double scale;

  static SplitSquares of(Type type) {
    return type == Type::Double ? SplitSquares{0x1p480, 0x1p-560} : SplitSquares{0x1p40, 0x1p-90};
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V a, V b) const {
    const auto is_huge = abs(a + b) > V(threshold);
    const V ordinary = where(is_huge, V(0), a + b);
    const V huge = where(is_huge, a + b, V(0)) * V(scale);
    return {ordinary * ordinary, huge * huge};
  }
};

/// The norm of a vector from those of its parts. They are sorted, so the order in which they came does not matter.
[[gnu::cold]] inline double joint_norm(const List<double>& parts) {
  List<int> order;
  for (int i = 0; i < parts.size(); ++i) {
    if (!std::isfinite(parts[order.push_back(i)])) return parts[i];
  }
  heap_sort(order, [&](int a, int b) { return parts[a] < parts[b]; });
  double norm = 0;
  for (const int i : order) norm = std::hypot(norm, parts[i]);
  return norm;
}

/// The Euclidean norm of several parameters' gradients taken as one vector.
template <Device D>
class GradientNorm final : public GradientConsumer {
 public:
  explicit GradientNorm(int workers = 1) : tallies_(workers) {}

  /// Counts the gradient that the parameter stores plus `fresh`. Either may be missing.
  void add(const ParameterImpl& parameter, const Buffer& fresh = {}) {
    const Type type = parameter.gradient_type(fresh ? fresh : parameter.gradient);
    add_squares(tallies_[0], parameter, type, parameter.shape(), parameter.gradient.data(), fresh.data());
  }
  void add(const ParameterImpl& parameter, const RowGradient& rows) {
    add_squares(tallies_[0], parameter, computed(parameter.type), {rows.count, parameter.shape()[1]},
                rows.values.data(), nullptr);
  }

  void add(const GradientSlab& slab) {
    add_squares(tallies_[slab.worker], *slab.parameter, slab.parameter->type, slab.place.shape, slab.values, nullptr);
  }

  void take_whole(ParameterImpl& parameter, const UpdateIntent& /*intent*/, Buffer fresh) override {
    add(parameter, fresh);
  }
  void take_rows(ParameterImpl& parameter, const UpdateIntent& /*intent*/, RowGradient fresh) override {
    add(parameter, fresh ? fresh : parameter.rows);
  }

  void begin_slabs(ParameterImpl& /*parameter*/) override {}
  void take_slab(const GradientSlab& slab) override { add(slab); }

  /// Only here does the host wait for the device.
  [[gnu::cold]] [[nodiscard]] double total(Findings& findings) {
    List<double> parts;
    for (Tally& tally : tallies_) {
      tally.readback.wait();
      for (const Term& term : tally.terms) {
        const Type type = term.parameter->type;
        const double norm = with_computed(type, [&]<Real T>(T) {
          const Sums<T>& sums = *static_cast<const Sums<T>*>(term.sums);
          return std::hypot(std::sqrt(double{sums.ordinary}),
                            std::sqrt(double{sums.huge}) / SplitSquares::of(type).scale);
        });
        if (!std::isfinite(parts.push_back(norm))) findings.add(*term.parameter);
      }
    }
    return joint_norm(parts);
  }

 private:
  template <Real T>
  struct Sums {
    T ordinary;
    T huge;
  };

  struct Term {
    const ParameterImpl* parameter;
    const void* sums;
  };

  struct Tally {
    ReadbackBuffer readback{device_info<D>};
    List<Term> terms;
  };

  [[gnu::cold]] [[gnu::noinline]] static void add_squares(Tally& tally, const ParameterImpl& parameter, Type type,
                                                          const Shape& shape, void* a, void* b) {
    with_computed(type, [&]<Real T>(T) {
      const auto source = [&](void* data) { return data ? Source<T>(Region<T>({data, type}, shape)) : Source<T>(); };
      auto& sums = tally.readback.template add<Sums<T>>();
      tally.terms.push_back({&parameter, &sums});
      map<T, D>(SplitSquares::of(type), shape, {source(a), source(b)},
                {View<T>(&sums.ordinary, Shape()), View<T>(&sums.huge, Shape())});
    });
  }

  std::vector<Tally> tallies_;  // One for each worker.
};

/// The factor that brings `norm` down to `most`, as PyTorch's `clip_grad_norm_` computes it.
inline double clip_factor(std::string_view who, double norm, double most, const Findings& findings) {
  if (std::isfinite(norm)) return std::min(1.0, most / (norm + 1e-6));
  findings.report(join({who, ": the norm of the gradients is ", norm, " but must be finite",
                        findings.parameter != nullptr ? ", because of " + describe(*findings.parameter) : "",
                        "; nothing was changed"}));
}

inline void check_max_norm(std::string_view who, double most) {
  if (!(most > 0)) fail<ValueError>(who, ": the largest norm is ", most, " but must be above 0");
}

inline namespace engine {

/// The norm of the stored gradients that are on D.
template <Device D>
double stored_norm(const ParameterImpls& parameters, Findings& findings) {
  GradientNorm<D> norm;
  for (const auto& parameter : parameters) {
    if (parameter->device != device_info<D>) continue;
    if (parameter->gradient) norm.add(*parameter);
    if (parameter->rows) norm.add(*parameter, parameter->rows);
  }
  return norm.total(findings);
}
SLIMGRAD_ENTRY_FOR_DEVICES(stored_norm);

template <Device D>
void scale_gradient(ParameterImpl& parameter, double factor) {
  with_computed(parameter.type, [&]<Real T>(T) {
    const Region<T> gradient = parameter.rows ? parameter.values_of<T>(parameter.rows) : parameter.stored_gradient<T>();
    map<T, D>(Times{}, gradient.shape(), {gradient, static_cast<T>(factor)}, {gradient});
  });
}
SLIMGRAD_ENTRY_FOR_DEVICES(scale_gradient);

}  // namespace engine

}  // namespace slimgrad::detail
