// The element-wise steps of attention.
#pragma once

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/backend/flag.hpp"
#include "slimgrad/ops/dropout.hpp"

namespace slimgrad::detail {

/// Its result is of no use, but `map` runs only for a target.
struct CheckMask {
  Flag invalid;

  template <Lane V>
  SLIMGRAD_FN V operator()(V allowed) const {
    invalid.raise_if(!(allowed >= V(0)));
    return allowed;
  }
};

struct ZeroPadding {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V allowed) const {
    return where(allowed == V(0), V(0), x);
  }
};

/// A key is seen by a query with the same label, unless that is 0.
struct MaskScores {
  double behind;  // How far a column may be before the row,
  double ahead;   // and past it.

  template <Lane V>
  SLIMGRAD_FN V operator()(V score, V row, V column, V key_label, V query_label) const {
    const auto too_far = column < row - V(behind) || column > row + V(ahead);
    return where(too_far || key_label == V(0) || key_label != query_label, V(below_all<double>), score);
  }
};

/// Scales, caps and biases a score. One that is masked stays so.
struct AdjustScore {
  double scale;
  double softcap;

  /// The result, and its derivative.
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> with_slope(V score, V bias) const {
    const auto masked = score == V(below_all<double>);
    if (softcap == 0) return {where(masked, score, fma(score, V(scale), bias)), V(scale)};
    const V capped = tanh(where(masked, V(0), score) * V(scale / softcap));
    return {where(masked, score, fma(capped, V(softcap), bias)), (V(1) - capped * capped) * V(scale)};
  }

  template <Lane V>
  SLIMGRAD_FN V operator()(V score, V bias) const {
    return with_slope(score, bias)[0];
  }
};

/// A sink is a score with no value, from which a row's softmax starts.
struct SinkScore {
  double inverse_scale;
  double lowest;

  template <Lane V>
  SLIMGRAD_FN V operator()(V sink) const {
    return max(sink * V(inverse_scale), V(lowest));
  }
};

struct SinkGradient {
  double scale;
  SinkScore score;

  template <Lane V>
  SLIMGRAD_FN V operator()(V sink, V maximum, V inverse_total, V delta) const {
    return -scale_or_zero(delta, exp(min(score(sink) - maximum, V(0)) * V(scale)) * inverse_total);
  }
};

/// The online softmax step: raises each row's running maximum to cover a new tile, and gives the factor that rescales
/// the earlier sums.
struct RaiseMaximum {
  double scale;

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 3> operator()(V maximum, V tile_maximum, V total) const {
    const V top = max_or_nan(maximum, tile_maximum);
    const V factor = exp((maximum - top) * V(scale));
    return {top, factor, total * factor};
  }
};

/// The weights before they are divided by their total, with and without dropout.
template <bool Drops>
struct Weigh {
  static constexpr bool takes_noise = Drops;
  double scale;
  DropKernel drop;

  template <Lane V, std::same_as<V>... Noise>
  SLIMGRAD_FN Lanes<V, 2> operator()(V score, V maximum, Noise... uniform) const {
    const V weight = exp((score - maximum) * V(scale));
    if constexpr (Drops) return {drop(weight, uniform...), weight};
    return {weight, weight};
  }
};

/// A row's softmax statistics. A row that may see no key has a total of 0, and gives zeros.
struct FinishRow {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V maximum, V total) const {
    return {maximum, where(total == V(0), V(0), V(1) / total)};
  }
};

/// The weights as they were applied, and the gradient of the scores.
template <bool Drops>
struct WeighBackward {
  static constexpr bool takes_noise = Drops;
  double scale;
  DropKernel drop;

  template <Lane V, std::same_as<V>... Noise>
  SLIMGRAD_FN Lanes<V, 2> operator()(V score, V gradient, V maximum, V inverse_total, V delta, Noise... uniform) const {
    const V weight = exp((score - maximum) * V(scale)) * inverse_total;
    V kept(1);
    if constexpr (Drops) kept = drop(kept, uniform...);
    return {weight * kept, weight * fma(gradient, kept, -delta) * V(scale)};
  }
};

/// The same for scores that are yet to be adjusted. The third result is the gradient of the bias.
template <bool Drops>
struct AdjustedBackward {
  static constexpr bool takes_noise = Drops;
  AdjustScore adjust;
  WeighBackward<Drops> weigh;

  template <Lane V, std::same_as<V>... Noise>
  SLIMGRAD_FN Lanes<V, 3> operator()(V score, V gradient, V maximum, V inverse_total, V delta, V bias,
                                     Noise... uniform) const {
    const Lanes<V, 2> adjusted = adjust.with_slope(score, bias);
    const Lanes<V, 2> weighed = weigh(min(adjusted[0], maximum), gradient, maximum, inverse_total, delta, uniform...);
    return {weighed[0], weighed[1] * adjusted[1], weighed[1]};
  }
};

}  // namespace slimgrad::detail
