#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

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

/// Swaps the last two axes.
inline Edge flipped(const Edge& matrices) {
  const int rank = matrices.shape().rank();
  return matrices.viewed(matrices.layout.transposed(rank - 2, rank - 1));
}

/// Another shape for the dense result of an op.
inline Edge with_shape(Edge result, const Shape& shape) {
  result.layout = Layout(shape);
  return result;
}

template <Element T, Device D>
Tensor<T, D> as_tensor(Edge edge) {
  return Access::make<Tensor<T, D>>(std::move(edge));
}

/// One number under any shape. It takes the memory of one element, so it must never be written or get a gradient.
template <Element T, Device D>
Edge constant_view(const Shape& shape, T value) {
  Layout everywhere(shape);
  everywhere.strides = {};
  return edge_of(Tensor<T, D>::full({}, value)).viewed(everywhere);
}

/// Its first argument. The second gives only a shape.
struct Spread {
  static constexpr bool exact = true;
  static constexpr InputSet reads(int /*slope*/) { return 0; }

  template <Lane V>
  SLIMGRAD_FN V value(V x, V /*shape*/) const {
    return x;
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V /*x*/, V /*shape*/, V /*y*/) const {
    return {V(1), V(0)};
  }
};

inline Layout permuted(const Layout& layout, const Shape& axes) {
  Layout result = layout;
  unsigned seen = 0;
  for (int to = 0; axes.rank() == layout.shape.rank() && to < axes.rank(); ++to) {
    const int from = checked_axis("permute", layout.shape, axes[to]);
    result.shape[to] = layout.shape[from];
    result.strides[to] = layout.strides[from];
    seen |= 1U << from;
  }
  if (axes.rank() != layout.shape.rank() || seen + 1 != 1U << axes.rank())
    fail<ShapeError>("permute: the axes are ", axes, " but must name each of the ", layout.shape.rank(),
                     " axes of shape ", layout.shape, " once");
  return result;
}

/// The position of a new axis, which may count from the end of the result.
inline int checked_new_axis(std::string_view op, const Shape& shape, Index axis) {
  const int rank = shape.rank() + 1;
  if (rank > max_rank) fail<ShapeError>(op, ": shape ", shape, " cannot take another axis; the most is ", max_rank);
  if (axis < -rank || axis >= rank)
    fail<ShapeError>(op, ": the new axis is ", axis, " but for shape ", shape, " must be from ", -rank, " to ",
                     rank - 1);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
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

/// A view whose axis i is axis `axes[i]` of `x`, as in `permute(x, {0, 2, 3, 1})`.
template <TensorLike X>
detail::TensorFor<X> permute(const X& x, const Shape& axes) {
  const detail::Edge& edge = detail::edge_of(x);
  return detail::tensor_like<X>(edge.viewed(detail::permuted(edge.layout, axes)));
}

/// A view with a new axis of length 1, which is `axis` of the result.
template <TensorLike X>
detail::TensorFor<X> unsqueeze(const X& x, Index axis) {
  const detail::Edge& edge = detail::edge_of(x);
  return detail::tensor_like<X>(
      edge.viewed(detail::with_new_axis(edge.layout, detail::checked_new_axis("unsqueeze", x.shape(), axis))));
}

/// A view without `axis` if that has length 1, and otherwise `x` as it is.
template <TensorLike X>
detail::TensorFor<X> squeeze(const X& x, Index axis) {
  const int position = detail::checked_axis("squeeze", x.shape(), axis);
  Shape rest;
  for (int each = 0; each < x.shape().rank(); ++each) {
    if (each != position || x.shape()[each] != 1) rest.push_back(x.shape()[each]);
  }
  return reshape(x, rest);
}

/// A view without any axis of length 1.
template <TensorLike X>
detail::TensorFor<X> squeeze(const X& x) {
  Shape rest;
  for (const Index length : x.shape()) {
    if (length != 1) rest.push_back(length);
  }
  return reshape(x, rest);
}

/// `x` repeated to fill `shape`, by NumPy's rule. It is an element-wise expression, so it takes no memory inside
/// another.
template <TensorLike X>
auto broadcast_to(const X& x, const Shape& shape) {
  detail::checked_elements("broadcast_to", shape);
  detail::require_broadcasts("broadcast_to", "the input", x.shape(), shape);
  return detail::combine(
      "broadcast_to", detail::Spread{}, x,
      detail::tensor_like<X>(detail::constant_view<detail::ScalarOf<X>, detail::DeviceOf<X>>(shape, 0)));
}

/// A view of every `step`th position from `begin` up to but not including `end` along `axis`. Negative positions count
/// from the end. Unlike in Python, a range that is out of bounds throws.
/// x: [..., n, ...] -> [..., (end - begin) / step rounded up, ...]
template <TensorLike X>
detail::TensorFor<X> slice(const X& x, Index axis, Index begin, Index end, Index step = 1) {
  const int position = detail::checked_axis("slice", x.shape(), axis);
  const Index length = x.shape()[position];
  const Index first = begin < 0 ? begin + length : begin;
  const Index last = end < 0 ? end + length : end;
  if (first < 0 || first > last || last > length) {
    detail::fail<ShapeError>("slice: ", begin, " to ", end, " is not a range of axis ", axis, " of shape ", x.shape(),
                             "; it needs 0 <= begin <= end <= ", length);
  }
  if (step < 1) detail::fail<ShapeError>("slice: the step is ", step, " but must be at least 1");
  const detail::Edge& edge = detail::edge_of(x);
  detail::Layout part = edge.layout.sliced(position, first, last);
  if (last > first) part.shape[position] = (last - first - 1) / step + 1;
  if (part.shape[position] > 1) part.strides[position] *= step;
  return detail::tensor_like<X>(edge.viewed(part));
}

/// Views of consecutive parts along `axis`, whose lengths must add up to its own.
/// x: [..., n1 + n2, ...] -> [..., n1, ...], [..., n2, ...]
template <TensorLike X>
std::vector<detail::TensorFor<X>> split(const X& x, Index axis, const std::vector<Index>& lengths) {
  const Index whole = x.shape()[detail::checked_axis("split", x.shape(), axis)];
  const detail::TensorFor<X>& named = x;
  std::vector<detail::TensorFor<X>> parts;
  Index done = 0;
  for (const Index length : lengths) {
    if (length < 0 || length > whole - done) break;
    parts.push_back(slice(named, axis, done, done + length));
    done += length;
  }
  if (done != whole || parts.size() != lengths.size())
    detail::fail<ShapeError>("split: the lengths must each be at least 0, and add up to ", whole, ", that of axis ",
                             axis, " of shape ", x.shape());
  return parts;
}

/// The same value, through which no gradient flows. Once it or its operand has been read, it is a constant.
template <TensorLike X>
detail::TensorFor<X> detach(const X& x) {
  const detail::Edge& edge = detail::edge_of(x);
  // The result is always a new node, so that `grad` can tell it from `x`.
  const bool is_detach =
      edge.node->kind == detail::Node::Kind::Alias && !static_cast<detail::Alias&>(*edge.node).passes_gradient;
  if (is_detach) static_cast<detail::Alias&>(*edge.node).settle();
  const detail::Edge operand = is_detach && !edge.node->value ? edge.node->inputs[0].viewed(edge.layout) : edge;
  return detail::tensor_like<X>(detail::alias_of<detail::ComputedOf<X>, detail::DeviceOf<X>>(operand, false));
}

}  // namespace slimgrad
