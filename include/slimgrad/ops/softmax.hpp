#pragma once

#include <string_view>

#include "slimgrad/ops/softmax_kernels.hpp"

namespace slimgrad {
namespace detail {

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
