// Norms that are short compositions of reductions and element-wise expressions, which store nothing of the input's
// size.
#pragma once

#include "slimgrad/expr/math.hpp"
#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/normalize.hpp"
#include "slimgrad/ops/reduce.hpp"

namespace slimgrad {

struct NormalizeOptions {
  double eps = 1e-12;  ///< The least that a vector is divided by.
};

namespace detail::inline engine {

template <std::floating_point T, Device D>
Edge group_norm(const Edge& x, Index groups, const Edge& weight, const Edge& bias, double eps) {
  const Shape& shape = x.shape();
  require_non_negative("group_norm", "eps", eps);
  if (shape.rank() < 2 || groups < 1 || shape[-1] % groups != 0) {
    fail<ShapeError>("group_norm: the input has shape ", shape, " and there are ", groups,
                     " groups, but it must be [batch, ..., channels], and they must divide the channels");
  }
  check_per_feature("group_norm", shape, "weight", weight.shape());
  check_per_feature("group_norm", shape, "bias", bias.shape());
  const Index size = shape[-1] / groups;
  const auto viewed = [](const Edge& edge, const Shape& as) { return as_tensor<T, D>(reshaped<T, D>(edge, as)); };
  const Tensor<T, D> grouped = viewed(x, {shape[0], with_length(drop_last(shape), 0, 1).elements(), groups, size});
  // Each channel is reduced first, since that goes along whole rows.
  const auto group_mean = [](const auto& terms) {
    return mean(mean(terms, 1, {.keepdim = true}), 3, {.keepdim = true});
  };
  const auto by_channel = [&](const Tensor<T, D>& each) {
    return Tensor<T, D>(broadcast_to(each, {shape[0], 1, groups, size}));
  };
  const Tensor<T, D> means = by_channel(group_mean(grouped));
  const Tensor<T, D> scales = rsqrt(group_mean(combine("group_norm", SquaredError{}, grouped, means)) + eps) *
                              viewed(cast_edge<T, D>(weight, type_of<T>), {groups, size});
  return with_shape(edge_of((grouped - means) * scales + viewed(bias, {groups, size})), shape);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(group_norm);

}  // namespace detail::inline engine

/// Group normalisation: each sample's mean and variance are taken over each group of consecutive channels, at all
/// positions.
/// x: [batch, ..., channels], weight, bias: [channels] -> the shape of x
template <TensorLike X, TensorLike W, TensorLike B>
detail::TensorFor<X> group_norm(const X& x, Index groups, const W& weight, const B& bias,
                                LayerNormOptions options = {}) {
  detail::require_real<X, W, B>();
  return detail::tensor_like<X>(detail::group_norm<detail::ComputedOf<X>, detail::DeviceOf<X>>(
      detail::edge_of(x), groups, detail::edge_of(weight), detail::edge_of(bias), options.eps));
}

/// Divides each vector along `axis` by its Euclidean length, or by `eps` if that is more.
/// x: [...] -> [...]
template <TensorLike X>
detail::TensorFor<X> normalize(const X& x, Index axis = -1, NormalizeOptions options = {}) {
  detail::require_real<X>();
  detail::require_non_negative("normalize", "eps", options.eps);
  const detail::TensorFor<X>& vectors = x;
  const auto squares = detail::reduce_axes("normalize", vectors * vectors, detail::Fold::Sum, axis, {.keepdim = true});
  return vectors * detail::TensorFor<X>(1 / maximum(sqrt(squares), options.eps));
}

}  // namespace slimgrad
