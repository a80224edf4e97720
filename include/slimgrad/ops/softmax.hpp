#pragma once

#include <limits>
#include <optional>
#include <string_view>

#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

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

template <Real T, Device D, bool Log>
class Softmax final : public Op {
 public:
  explicit Softmax(const Edge& x) : Op(x.node->type, x.shape(), describe(x.shape()), edges(x)) {}

  void forward(const Call& call) const override {
    const Region<const T> x = call.input<T>(0);
    const Region<T> y = call.output<T>();
    const Region<T> maximum = per_row(call, 0);
    const Region<T> total = per_row(call, 1);
    if constexpr (Log) {
      log_sum_exp<T, D>(x, maximum, total);
      map<T, D>(LogProbability{}, x.shape(), {x, maximum, total}, {y});
    } else {
      copy<T, D>(x.shape(), x, {maximum, Write::AssignMax});
      map<T, D>(ShiftedExpTwice{}, x.shape(), {x, maximum}, {y, total});
      divide<T, D>(y, total);
    }
  }

  [[nodiscard]] Needs needs(int /*input*/) const override { return {.output = true}; }
  [[nodiscard]] bool normalizes_logits() const override { return Log; }

  void backward(const Call& call) const override {
    const Region<const T> gradient = call.output_gradient<T>();
    const Region<T> y = call.output<T>();
    const Region<T> total = per_row(call, 0);
    map<T, D>(Times{}, y.shape(), {gradient, Log ? Source<T>(1) : Source<T>(y)}, {total});
    map<T, D>(SoftmaxGradient<Log>{}, y.shape(), {gradient, y, total}, {call.input_gradient<T>(0)});
  }

 private:
  static Traits describe(const Shape& shape) {
    const std::string_view name = Log ? "log_softmax" : "softmax";
    features_of(name, shape);
    const std::size_t row_bytes = drop_last(shape).elements() * sizeof(T);
    return {.name = name,
            .cost = cost_of_passes(shape, 6),
            .in_place = all_inputs,
            .form = Form::Softmax,
            .forward_scratch = 2 * row_bytes,
            .backward_scratch = row_bytes};
  }

  static Region<T> per_row(const Call& call, int index) {
    return call.scratch_piece<T>(index, with_length(call.result.layout->shape, -1, 1));
  }
};

/// If `x` is whole rows of a log_softmax that has yet to run, the same rows of its logits.
inline std::optional<Edge> logits_behind(const Edge& x) {
  const Node& node = *x.node;
  if (node.kind != Node::Kind::Op || node.value || node.is_dropped || !static_cast<const Op&>(node).normalizes_logits())
    return std::nullopt;
  const Edge& logits = node.inputs[0];
  if (x.shape().rank() == 0 || x.shape()[-1] != node.shape()[-1] || !lies_in_rows(x.layout, node.shape()[-1]))
    return std::nullopt;
  if (x.layout == node.layout) return logits;
  if (!logits.layout.is_dense()) return std::nullopt;
  Layout rows = x.layout;
  rows.offset += logits.layout.offset;
  return logits.viewed(rows);
}

/// The same, for an op that is going to read them in the place of `x`. Otherwise `x`.
inline Edge bypass_log_softmax(const Edge& x) {
  const std::optional<Edge> logits = logits_behind(x);
  if (logits) static_cast<Op&>(*x.node).is_bypassed = true;
  return logits.value_or(x);
}

inline namespace engine {

template <std::floating_point T, Device D>
Edge softmax(const Edge& x, bool logarithm) {
  return logarithm ? make_edge<Softmax<T, D, true>>(x) : make_edge<Softmax<T, D, false>>(x);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(softmax);

}  // namespace engine

}  // namespace detail

/// The softmax over the last axis: exp(x) / sum(exp(x)).
/// x: [..., n] -> [..., n]
template <TensorLike X>
detail::TensorFor<X> softmax(const X& x) {
  detail::require_real<X>();
  return detail::tensor_like<X>(detail::softmax<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), false));
}

/// The logarithm of the softmax over the last axis, computed stably as x - logsumexp(x).
/// x: [..., n] -> [..., n]
template <TensorLike X>
detail::TensorFor<X> log_softmax(const X& x) {
  detail::require_real<X>();
  return detail::tensor_like<X>(detail::softmax<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), true));
}

}  // namespace slimgrad
