#pragma once

#include <concepts>
#include <string_view>
#include <vector>

#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct ReduceOptions {
  bool keepdim = false;  ///< Leaves each reduced axis in the shape, with length 1.
};

namespace detail {

/// One axis, or several in braces or a vector.
struct Axes {
  Shape list;

  template <std::integral First, std::integral... Rest>
  Axes(First first, Rest... rest) : list(first, rest...) {}

  template <std::integral Axis>
  Axes(const std::vector<Axis>& axes) : list(axes) {}
};

inline void require_something_to_compare(std::string_view op, const Shape& shape, Index length) {
  if (length == 0) fail<ShapeError>(op, ": shape ", shape, " is empty along an axis that is reduced");
}

template <TensorLike X>
TensorFor<X> reduce_all(std::string_view op, const X& x, Fold how) {
  if (how == Fold::Max) require_something_to_compare(op, x.shape(), x.size());
  return tensor_like<X>(fold(op, x, how, Shape()));
}

struct ReducedShapes {
  Shape kept;     // With a 1 for each reduced axis.
  Shape dropped;  // Without them.
};

inline ReducedShapes reduced_shapes(std::string_view op, const Shape& shape, const Axes& axes, Fold how) {
  unsigned reduced = 0;
  for (const Index axis : axes.list) {
    const int position = checked_axis(op, shape, axis);
    if ((reduced >> position & 1U) != 0)
      fail<ShapeError>(op, ": the axes ", axes.list, " name axis ", position, " twice");
    if (how == Fold::Max) require_something_to_compare(op, shape, shape[position]);
    reduced |= 1U << position;
  }
  ReducedShapes shapes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool stays = (reduced >> axis & 1U) == 0;
    shapes.kept.push_back(stays ? shape[axis] : 1);
    if (stays) shapes.dropped.push_back(shape[axis]);
  }
  return shapes;
}

template <TensorLike X>
TensorFor<X> reduce_axes(std::string_view op, const X& x, Fold how, const Axes& axes, ReduceOptions options) {
  const ReducedShapes shapes = reduced_shapes(op, x.shape(), axes, how);
  return tensor_like<X>(with_shape(fold(op, x, how, shapes.kept), options.keepdim ? shapes.kept : shapes.dropped));
}

/// The position of the maximum along the last axis.
template <Element T, Device D>
class Argmax final : public Op {
 public:
  explicit Argmax(const Edge& x)
      : Op(Type::Int64, with_length(x.shape(), -1, 1), {.name = "argmax", .cost = cost_of_passes(x.shape(), 1)},
           edges(x)) {}

  void forward(const Call& call) const override {
    Backend<D>::argmax(call.input<T>(0), stored_as<std::int64_t>(call.output<std::int64_t>()));
  }
};

inline namespace engine {

template <Arithmetic T, Device D>
Edge argmax(Edge x, Index axis, ReduceOptions options) {
  const ReducedShapes shapes = reduced_shapes("argmax", x.shape(), axis, Fold::Max);
  for (int at = checked_axis("argmax", x.shape(), axis); at + 1 < x.shape().rank(); ++at)
    x.layout = x.layout.transposed(at, at + 1);
  return with_shape(make_edge<Argmax<T, D>>(x), options.keepdim ? shapes.kept : shapes.dropped);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(argmax);

}  // namespace engine

}  // namespace detail

/// The sum of all elements. Like `mean` and `max`, it fuses with an element-wise expression, which is never stored.
/// x: [...] -> []
template <TensorLike X>
detail::TensorFor<X> sum(const X& x) {
  return detail::reduce_all("sum", x, detail::Fold::Sum);
}

/// The sum over one axis or several, as in `sum(x, {0, 2})`.
/// x: [..., n, ...] -> [..., ...], or [..., 1, ...] with keepdim
template <TensorLike X>
detail::TensorFor<X> sum(const X& x, const detail::Axes& axes, ReduceOptions options = {}) {
  return detail::reduce_axes("sum", x, detail::Fold::Sum, axes, options);
}

/// The mean of all elements.
/// x: [...] -> []
template <TensorLike X>
detail::TensorFor<X> mean(const X& x) {
  detail::require_real<X>();
  return detail::reduce_all("mean", x, detail::Fold::Mean);
}

/// The mean over one axis or several.
/// x: [..., n, ...] -> [..., ...], or [..., 1, ...] with keepdim
template <TensorLike X>
detail::TensorFor<X> mean(const X& x, const detail::Axes& axes, ReduceOptions options = {}) {
  detail::require_real<X>();
  return detail::reduce_axes("mean", x, detail::Fold::Mean, axes, options);
}

/// The largest element. NaN propagates, and ties split the gradient evenly.
/// x: [...] -> []
template <TensorLike X>
detail::TensorFor<X> max(const X& x) {
  return detail::reduce_all("max", x, detail::Fold::Max);
}

/// The maximum over one axis or several, like torch.amax: it returns no positions.
/// x: [..., n, ...] -> [..., ...], or [..., 1, ...] with keepdim
template <TensorLike X>
detail::TensorFor<X> max(const X& x, const detail::Axes& axes, ReduceOptions options = {}) {
  return detail::reduce_axes("max", x, detail::Fold::Max, axes, options);
}

/// The position along `axis` of the first largest element, or of the first NaN.
/// x: [..., n, ...] -> [..., ...], or [..., 1, ...] with keepdim
template <TensorLike X>
Tensor<std::int64_t, detail::DeviceOf<X>> argmax(const X& x, Index axis, ReduceOptions options = {}) {
  using D = detail::DeviceOf<X>;
  return detail::Access::make<Tensor<std::int64_t, D>>(
      detail::argmax<detail::ComputedOf<X>, D>(detail::edge_of(x), axis, options));
}

/// The row-major position of the first largest of all elements, or of the first NaN.
/// x: [...] -> []
template <TensorLike X>
Tensor<std::int64_t, detail::DeviceOf<X>> argmax(const X& x) {
  return argmax(reshape(x, {x.size()}), 0);
}

}  // namespace slimgrad
