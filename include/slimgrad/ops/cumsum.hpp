#pragma once

#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

template <Element T, Device D>
class Cumsum final : public Op {
 public:
  Cumsum(const Edge& x, int axis)
      : Op(x.node->type, x.shape(),
           {.name = "cumsum", .cost = cost_of_passes(x.shape(), 4), .in_place = all_inputs, .form = Form::Multilinear},
           edges(x)),
        axis_(axis) {}

  void forward(const Call& call) const override {
    Backend<D>::template accumulate<T>(along(call.input<T>(0)), false, along(call.output<T>()));
  }

  [[nodiscard]] Needs needs(int /*input*/) const override { return {.differentiable = Real<T>}; }

  void backward(const Call& call) const override {
    const Target<T> to = call.input_gradient<T>(0);
    Backend<D>::template accumulate<T>(along(call.output_gradient<T>()), true, {along(to.view), to.write});
  }

 private:
  template <class U>
  [[nodiscard]] Region<U> along(const Region<U>& view) const {
    return {view.data(), view.layout().transposed(axis_, shape().rank() - 1)};
  }

  int axis_;
};

inline namespace engine {

template <Arithmetic T, Device D>
Edge cumsum(const Edge& x, Index axis) {
  return make_edge<Cumsum<T, D>>(x, checked_axis("cumsum", x.shape(), axis));
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(cumsum);

}  // namespace engine
}  // namespace detail

/// The running sums along `axis`.
/// x: [..., n, ...] -> the same shape
template <TensorLike X>
detail::TensorFor<X> cumsum(const X& x, Index axis) {
  return detail::tensor_like<X>(detail::cumsum<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), axis));
}

}  // namespace slimgrad
