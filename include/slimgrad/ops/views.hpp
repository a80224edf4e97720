#pragma once

#include <algorithm>
#include <optional>

#include "slimgrad/expr/expression.hpp"

// Views share their operand's buffer. Only a reshape that strides cannot express makes a copy.

namespace slimgrad {
namespace detail {

template <Element T, Device D>
Edge dense(const Edge& edge) {
  if (edge.layout.is_dense()) return edge;
  return fold_edge<Computed<T>, D>("copy", edge, Fold::None, edge.shape());
}

inline namespace engine {

template <Arithmetic T, Device D>
Edge reshaped(Edge edge, const Shape& shape) {
  if (edge.shape() == shape) return edge;
  std::optional<Layout> layout = edge.layout.reshaped(shape);
  if (!layout) {
    edge = dense<T, D>(edge);
    layout = Layout(shape);
  }
  edge.layout = *layout;
  return edge;
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(reshaped);

}  // namespace engine

/// Flattens all axes but the last into one.
template <Element T, Device D>
Edge as_matrix(Edge edge) {
  const Shape shape(drop_last(edge.shape()).elements(), edge.shape()[-1]);
  return reshaped<Computed<T>, D>(std::move(edge), shape);
}

/// Another shape for the dense result of an op.
inline Edge with_shape(Edge result, const Shape& shape) {
  result.layout = Layout(shape);
  return result;
}

inline Shape with_inferred_length(const Shape& from, Shape wanted) {
  const Index* unknown = std::find(wanted.begin(), wanted.end(), -1);
  const Shape asked = wanted;
  if (unknown != wanted.end()) {
    Index& length = wanted[unknown - wanted.begin()];
    length = 1;
    if (std::find(wanted.begin(), wanted.end(), -1) != wanted.end() || checked_elements("reshape", wanted) == 0) {
      fail<ShapeError>("reshape: the -1 in ", asked, " could be any length; give all lengths but one, none of them 0");
    }
    length = from.elements() / wanted.elements();
  }
  if (checked_elements("reshape", wanted) != from.elements()) {
    fail<ShapeError>("reshape: shape ", from, " has ", from.elements(), " elements, which do not fit ", asked);
  }
  return wanted;
}

}  // namespace detail

/// The same elements in row-major order, with another shape. One length may be -1, and is then inferred. It is a view
/// where strides allow, and otherwise a copy.
template <TensorLike X>
detail::TensorFor<X> reshape(const X& x, const Shape& shape) {
  return detail::tensor_like<X>(detail::reshaped<detail::ComputedOf<X>, detail::DeviceOf<X>>(
      detail::edge_of(x), detail::with_inferred_length(x.shape(), shape)));
}

/// A view with axes `a` and `b` swapped.
/// x: [..., m, ..., n, ...] -> [..., n, ..., m, ...]
template <TensorLike X>
detail::TensorFor<X> transpose(const X& x, Index a, Index b) {
  const detail::Edge& edge = detail::edge_of(x);
  return detail::tensor_like<X>(edge.viewed(edge.layout.transposed(detail::checked_axis("transpose", x.shape(), a),
                                                                   detail::checked_axis("transpose", x.shape(), b))));
}

/// A view of the positions from `begin` up to but not including `end` along `axis`. Negative positions count from the
/// end. Unlike in Python, a range that is out of bounds throws.
/// x: [..., n, ...] -> [..., end - begin, ...]
template <TensorLike X>
detail::TensorFor<X> slice(const X& x, Index axis, Index begin, Index end) {
  const int position = detail::checked_axis("slice", x.shape(), axis);
  const Index length = x.shape()[position];
  const Index first = begin < 0 ? begin + length : begin;
  const Index last = end < 0 ? end + length : end;
  if (first < 0 || first > last || last > length) {
    detail::fail<ShapeError>("slice: ", begin, " to ", end, " is not a range of axis ", axis, " of shape ", x.shape(),
                             "; it needs 0 <= begin <= end <= ", length);
  }
  const detail::Edge& edge = detail::edge_of(x);
  return detail::tensor_like<X>(edge.viewed(edge.layout.sliced(position, first, last)));
}

/// The same value, through which no gradient flows. Once it or its operand has been read, it is a constant.
template <TensorLike X>
detail::TensorFor<X> detach(const X& x) {
  const detail::Edge& edge = detail::edge_of(x);
  const detail::Node& node = *edge.node;
  const bool detached =
      node.kind == detail::Node::Kind::Data || (node.kind == detail::Node::Kind::Alias && !node.follows_parameter);
  if (!detached)
    return detail::tensor_like<X>(detail::alias_of<detail::ComputedOf<X>, detail::DeviceOf<X>>(edge, false));
  if (!node.is_leaf()) static_cast<detail::Alias&>(*edge.node).settle();
  return detail::tensor_like<X>(edge);
}

}  // namespace slimgrad
