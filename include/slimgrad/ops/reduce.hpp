#pragma once

#include <algorithm>
#include <concepts>
#include <numeric>
#include <string_view>
#include <vector>

#include "slimgrad/expr/arithmetic.hpp"
#include "slimgrad/expr/select.hpp"
#include "slimgrad/ops/losses.hpp"
#include "slimgrad/ops/row_maxima.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct ReduceOptions {
  bool keepdim = false;  ///< Leaves each reduced axis in the shape, with length 1.
};

struct VarOptions {
  bool keepdim = false;
  double correction = 1;  ///< 1 gives the sample's variance, and 0 the population's.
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

/// A maximum that ends a chain needs its operand as a value. That must be no larger than the product that it comes
/// from, and rounding it must make no ties.
template <TensorLike X>
bool maximum_may_stream(const X& x, bool is_exact) {
  if constexpr (IsExpression<X>) {
    return (is_exact || std::floating_point<ScalarOf<X>>) && std::ranges::any_of(x.leaves, [&](const HeldEdge& leaf) {
             return leaf.get().shape() == x.shape() && may_stream(leaf.get());
           });
  } else {
    return may_stream(edge_of(x));
  }
}

/// Turns the order of the elements round, and back. An integer's negative could overflow.
template <TensorLike X>
auto reversed_order(const X& x) {
  if constexpr (Real<ScalarOf<X>>) {
    return -x;
  } else {
    return -1 - x;
  }
}

template <TensorLike X>
TensorFor<X> reduce_axes(std::string_view op, const X& x, Fold how, const Axes& axes, ReduceOptions options,
                         bool is_exact = false) {
  const ReducedShapes shapes = reduced_shapes(op, x.shape(), axes, how);
  if constexpr (Real<ScalarOf<X>>) {
    if (how == Fold::Max && x.shape().rank() > 0 && shapes.kept == with_length(x.shape(), -1, 1) &&
        maximum_may_stream(x, is_exact))
      return tensor_like<X>(
          row_maxima<ComputedOf<X>, DeviceOf<X>>(edge_of(x), options.keepdim ? shapes.kept : shapes.dropped));
  }
  return tensor_like<X>(with_shape(fold(op, x, how, shapes.kept), options.keepdim ? shapes.kept : shapes.dropped));
}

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

/// The smallest element. NaN propagates, and ties split the gradient evenly.
/// x: [...] -> []
template <TensorLike X>
detail::TensorFor<X> min(const X& x) {
  return detail::reversed_order(detail::reduce_all("min", detail::reversed_order(x), detail::Fold::Max));
}

/// The minimum over one axis or several, like torch.amin.
/// x: [..., n, ...] -> [..., ...], or [..., 1, ...] with keepdim
template <TensorLike X>
detail::TensorFor<X> min(const X& x, const detail::Axes& axes, ReduceOptions options = {}) {
  return detail::reversed_order(detail::reduce_axes("min", detail::reversed_order(x), detail::Fold::Max, axes, options,
                                                    !detail::IsExpression<X>));
}

/// The variance over one axis or several: the sum of the squared distances from the mean, over n - correction.
/// x: [..., n, ...] -> [..., ...], or [..., 1, ...] with keepdim
template <TensorLike X>
detail::TensorFor<X> var(const X& x, const detail::Axes& axes, VarOptions options = {}) {
  detail::require_real<X>();
  detail::require_non_negative("var", "the correction", options.correction);
  const auto means = detail::reduce_axes("var", x, detail::Fold::Mean, axes, {.keepdim = true});
  const auto terms = static_cast<double>(x.size()) / static_cast<double>(std::max<Index>(means.size(), 1));
  const auto squares = detail::combine("var", detail::SquaredError{}, x, means);
  return detail::reduce_axes("var", squares, detail::Fold::Sum, axes, {options.keepdim}) *
         (1 / std::max(terms - options.correction, 0.0));
}

/// The variance of all elements, over n - 1.
/// x: [...] -> []
template <TensorLike X>
detail::TensorFor<X> var(const X& x) {
  std::vector<Index> all(x.shape().rank());
  std::iota(all.begin(), all.end(), 0);
  return var(x, all);
}

}  // namespace slimgrad
