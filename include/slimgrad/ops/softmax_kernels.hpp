#pragma once

// The arithmetic of a softmax, which the losses over classes share.

#include <limits>

#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad::detail {

struct ShiftedExp {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V maximum) const {
    return exp(x - maximum);
  }
};

struct ShiftedExpTwice {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V x, V maximum) const {
    const V power = exp(x - maximum);
    return {power, power};
  }
};

struct AtLeast {
  double floor;

  template <Lane V>
  SLIMGRAD_FN V operator()(V x) const {
    return max(x, V(floor));
  }
};

struct Logarithm {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x) const {
    return log(x);
  }
};

/// The maximum and `log_total` are subtracted in turn, since adding them first could round `log_total` away.
struct LogProbability {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V maximum, V log_total) const {
    return (x - maximum) - log_total;
  }
};

template <bool Log>
struct SoftmaxGradient {
  template <Lane V>
  SLIMGRAD_FN V operator()(V gradient, V y, V total) const {
    if constexpr (Log) return gradient - exp(y) * total;
    return y * (gradient - total);
  }
};

/// Each row's largest element, and the log of the sum of exp(x - that).
template <Real T, Device D>
void log_sum_exp(const Region<const T>& x, const Region<T>& maximum, const Region<T>& log_total) {
  if constexpr (std::same_as<D, Cuda>) {
    if (x.size() > 0) return Backend<D>::log_sum_exp(x, maximum, log_total);
  }
  copy<T, D>(x.shape(), x, {maximum, Write::AssignMax});
  // A slab may hold only masked logits, and must then sum to 0 rather than NaN.
  map<T, D>(AtLeast{std::numeric_limits<T>::lowest()}, maximum.shape(), {maximum}, {maximum});
  map<T, D>(ShiftedExp{}, x.shape(), {x, maximum}, {log_total});
  map<T, D>(Logarithm{}, log_total.shape(), {log_total}, {log_total});
}

}  // namespace slimgrad::detail
