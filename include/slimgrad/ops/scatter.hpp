#pragma once

#include <algorithm>
#include <functional>

#include "slimgrad/ops/gather.hpp"

namespace slimgrad {
namespace detail {

/// Inputs: x, the ids, and values of the ids' shape. The result holds sums, so it is never stored in low precision.
template <Element T, Device D>
class ScatterAdd final : public Op {
 public:
  ScatterAdd(const Edge& x, int axis, const Edge& ids, const Edge& values)
      : Op(type_of<T>, x.shape(),
           {.name = "scatter_add",
            .cost = cost_of_passes(x.shape(), 2) + cost_of_passes(ids.shape(), 3),
            .separate_gradients = true,
            .form = Form::ScatterAdd,
            .backward_scratch = ids.shape().elements() * sizeof(T)},
           edges(x, ids, values)),
        axis_(axis) {}

  void forward(const Call& call) const override {
    check_ids<D>(*this, call, ids(call), shape()[axis_]);
    copy<T, D>(shape(), call.input<T>(0), call.output<T>());
    Backend<D>::scatter_add(call.input<T>(2), ids(call), call.output<T>());
  }

  void reject_id(Index id) const override { reject_position(traits.name, id, shape()[axis_]); }

  [[nodiscard]] Needs needs(int input) const override { return {Real<T> && input != 1, input == 2 ? input_bit(1) : 0}; }

  void backward(const Call& call) const override {
    copy<T, D>(shape(), call.output_gradient<T>(), call.input_gradient<T>(0));
    const Target<T> values = call.input_gradient<T>(2);
    if (!values) return;
    const Region<T> picked = call.scratch_piece<T>(0, values.view.shape());
    Backend<D>::gather(call.output_gradient<T>(), ids(call), picked);
    copy<T, D>(picked.shape(), picked, values);
  }

  [[nodiscard]] int axis() const { return axis_; }

 private:
  [[nodiscard]] Ids ids(const Call& call) const { return {call.ids(1), axis_, std::nullopt}; }

  int axis_;
};

inline namespace engine {

template <Arithmetic T, Device D>
Edge scatter_add(const Edge& x, Index axis, const Edge& ids, Edge values) {
  const Shape& shape = ids.shape();
  const int position = checked_index_axis("scatter_add", x.shape(), axis, shape);
  if (values.shape().rank() != shape.rank() ||
      !std::equal(shape.begin(), shape.end(), values.shape().begin(), std::less_equal())) {
    fail<ShapeError>("scatter_add: the ids have shape ", shape, " and the values ", values.shape(),
                     "; the values need as many axes, and none may be shorter");
  }
  values.layout.shape = shape;
  return make_edge<ScatterAdd<T, D>>(x, position, ids, values);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(scatter_add);

}  // namespace engine
}  // namespace detail

/// `x` with `values` added where `ids` point along `axis`, as torch.scatter_add does. For axis 1,
/// result[i][ids[i][j]] += values[i][j]. An id out of range throws when the op runs.
/// x: [..., n, ...], ids, values: [..., k, ...] -> the shape of x
template <TensorLike X, TensorLike I, TensorLike V>
detail::TensorFor<X> scatter_add(const X& x, Index axis, const I& ids, const V& values) {
  detail::require_ids<X, I>();
  detail::require_alike<X, V>();
  const detail::Edge& start = detail::edge_of(x);
  const detail::Edge& places = detail::edge_of(ids);
  return detail::tensor_like<X>(
      detail::scatter_add<detail::ComputedOf<X>, detail::DeviceOf<X>>(start, axis, places, detail::edge_of(values)));
}

}  // namespace slimgrad
