#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/gather.hpp"
#include "slimgrad/ops/reduce.hpp"

namespace slimgrad {

/// What `topk` returns.
template <Element T, Device D>
struct TopK {
  Tensor<T, D> values;
  Tensor<std::int64_t, D> ids;
};

namespace detail {

/// The positions of the `count` largest elements along the last axis.
template <Element T, Device D>
class Argmax final : public Op {
 public:
  Argmax(std::string_view name, const Edge& x, Index count)
      : Op(Type::Int64, with_length(x.shape(), -1, count), {.name = name, .cost = cost_of_passes(x.shape(), 1)},
           edges(x)) {}

  void forward(const Call& call) const override {
    if (shape().elements() > 0)
      Backend<D>::argmax(call.input<T>(0), stored_as<std::int64_t>(call.output<std::int64_t>()));
  }
};

inline namespace engine {

template <Arithmetic T, Device D>
Edge argmax(Edge x, Index axis, ReduceOptions options) {
  const ReducedShapes shapes = reduced_shapes("argmax", x.shape(), axis, Fold::Max);
  const Shape& shape = options.keepdim ? shapes.kept : shapes.dropped;
  for (int at = checked_axis("argmax", x.shape(), axis); at + 1 < x.shape().rank(); ++at)
    x.layout = x.layout.transposed(at, at + 1);
  if constexpr (Real<T>) {
    if (may_stream(x) && x.shape()[-1] <= RowMaxima<T, D>::most_classes)
      return cast_edge<T, D>(column_of(make_edge<RowMaxima<T, D>>(x, true), PositionOrTies, shape), Type::Int64);
  }
  return with_shape(make_edge<Argmax<T, D>>("argmax", x, 1), shape);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(argmax);

template <Arithmetic T, Device D>
std::vector<Edge> topk(const Edge& x, Index k) {
  if (k < 0 || k > features_of("topk", x.shape()))
    fail<ShapeError>("topk: k is ", k, " but must be from 0 to ", x.shape()[-1], ", the last length of shape ",
                     x.shape());
  const Edge ids = make_edge<Argmax<T, D>>("topk", x, k);
  return edges(make_edge<Gather<T, D>>(GatherForm{"topk", x.shape().rank() - 1}, x.node->type, ids.shape(), x, ids),
               ids);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(topk);

}  // namespace engine
}  // namespace detail

/// The position along `axis` of the first largest element, or of the first NaN.
/// x: [..., n, ...] -> [..., ...], or [..., 1, ...] with keepdim
template <TensorLike X>
Tensor<std::int64_t, detail::DeviceOf<X>> argmax(const X& x, Index axis, ReduceOptions options = {}) {
  using D = detail::DeviceOf<X>;
  return detail::as_tensor<std::int64_t, D>(
      detail::argmax<detail::ComputedOf<X>, D>(detail::edge_of(x), axis, options));
}

/// The row-major position of the first largest of all elements, or of the first NaN.
/// x: [...] -> []
template <TensorLike X>
Tensor<std::int64_t, detail::DeviceOf<X>> argmax(const X& x) {
  return argmax(reshape(x, {x.size()}), 0);
}

/// The k largest values along the last axis, in descending order, and their positions. Ties go to the first, and NaN is
/// the largest.
/// x: [..., n] -> values, ids: [..., k]
template <TensorLike X>
TopK<detail::ScalarOf<X>, detail::DeviceOf<X>> topk(const X& x, Index k) {
  using D = detail::DeviceOf<X>;
  const std::vector<detail::Edge> both = detail::topk<detail::ComputedOf<X>, D>(detail::edge_of(x), k);
  return {detail::tensor_like<X>(both[0]), detail::as_tensor<std::int64_t, D>(both[1])};
}

}  // namespace slimgrad
