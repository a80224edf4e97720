#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "slimgrad/ops/attention_fused.hpp"
#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/views.hpp"

#ifdef SLIMGRAD_CUDA
#include "slimgrad/ops/cuda_attention.hpp"
#endif

namespace slimgrad {

/// The optional tensors of `attention`.
template <Element T = float, Device D = Cpu>
struct AttentionInputs {
  /// [batch, keys]: a query sees only keys with the id of its own position, and 0 marks padding.
  std::optional<Tensor<std::int64_t, D>> segments = std::nullopt;
  /// Broadcasts to [batch, heads, queries, keys], and is added to the scores after the scale and the soft cap.
  std::optional<Tensor<T, D>> bias = std::nullopt;
  /// [heads]: one more score in each softmax, which has no value.
  std::optional<Tensor<T, D>> sinks = std::nullopt;
};

namespace detail {

struct AttentionExtras {
  std::optional<Edge> mask{}, segments{}, bias{}, sinks{};
};

inline void check_attention(const Shape& q, const Shape& k, const Shape& v, const AttentionOptions& options) {
  const auto require = [&](bool holds, const char* what) {
    if (!holds) fail<ShapeError>("attention: q, k and v have shapes ", q, ", ", k, " and ", v, " but ", what);
  };
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4, "each must be [batch, time, heads, head_size]");
  require(q[0] == k[0] && drop_last(k) == drop_last(v),
          "all need one batch, and k and v one time and one number of heads");
  require(q[3] == k[3] && q[3] > 0, "q and k need one head size, of at least 1");
  require(k[2] > 0 && q[2] > 0 && q[2] % k[2] == 0, "the heads of q must be a multiple of those of k");
  require(!options.causal || q[1] <= k[1], "with causal, q may not have more time steps than k");
  checked_elements("attention", {q[0], q[1], q[2], std::max(k[1], v[3] + 2)});
  require_fraction("attention", "dropout", options.dropout);
  require_non_negative("attention", "softcap", options.softcap);
  if (options.window < 0)
    fail<ValueError>("attention: the window is ", options.window, " but must be at least 1, or 0 for none");
  if (!std::isfinite(options.scale.value_or(1) + options.softcap))
    fail<ValueError>("attention: the scale and the softcap must be finite");
}

inline void check_attention_extras(const Shape& q, const Shape& k, const AttentionExtras& extras) {
  for (const std::optional<Edge>& labels : {extras.mask, extras.segments}) {
    if (!labels || labels->shape() == Shape(k[0], k[1])) continue;
    fail<ShapeError>("attention: the ", extras.mask ? "mask has" : "segments have", " shape ", labels->shape(),
                     " but must be ", Shape(k[0], k[1]), ", the batch and the time of k");
  }
  constexpr Index most_keys = Index{1} << 24;  // See SegmentIndex::label.
  if (extras.segments && (q[1] > k[1] || k[1] > most_keys)) {
    fail<ShapeError>("attention: q has ", q[1], " time steps and k has ", k[1],
                     ", but with segments q may not have more than k, nor k more than ", most_keys);
  }
  if (extras.bias) require_broadcasts("attention", "the bias", extras.bias->shape(), {q[0], q[2], q[1], k[1]});
  if (extras.sinks && extras.sinks->shape() != Shape(q[2])) {
    fail<ShapeError>("attention: the sinks have shape ", extras.sinks->shape(), " but must be ", Shape(q[2]),
                     ", one for each head of q");
  }
}

/// Checks q, k and v and the extras, and appends the extras to the operands.
template <Real T, Device D>
AttentionPartition partition_attention(std::vector<Edge>& operands, const AttentionExtras& extras,
                                       const AttentionOptions& options) {
  const Shape q = operands[0].shape();
  const Shape k = operands[1].shape();
  check_attention(q, k, operands[2].shape(), options);
  check_attention_extras(q, k, extras);
  const auto add = [&](Edge edge) {
    while (edge.shape().rank() < 4) edge.layout = with_new_axis(edge.layout, 0);
    operands.push_back(std::move(edge));
    return static_cast<int>(operands.size()) - 1;
  };
  AttentionForm form{.has_segments = extras.segments.has_value()};
  if (extras.mask) form.labels = add(reshaped<T, D>(*extras.mask, {k[0], 1, 1, k[1]}));
  if (extras.segments) form.labels = add(*extras.segments);
  if (extras.bias) form.bias = add(*extras.bias);
  if (extras.sinks) form.sinks = add(reshaped<T, D>(*extras.sinks, {q[2], 1, 1}));
  return {operands, form, options, result_type<T>(operands), Backend<D>::slab_limits()};
}

template <Element T, Device D>
AttentionExtras extras_of(const AttentionInputs<T, D>& inputs) {
  const auto edge = [](const auto& given) { return given ? std::optional(edge_of(*given)) : std::nullopt; };
  return {.segments = edge(inputs.segments), .bias = edge(inputs.bias), .sinks = edge(inputs.sinks)};
}

inline namespace engine {

template <Real T, Device D>
Edge attention(std::vector<Edge> operands, const AttentionExtras& extras, const AttentionOptions& options) {
  const AttentionPartition plan = partition_attention<T, D>(operands, extras, options);
  Edge made = make_edge<Attention<T, D>>(plan, std::move(operands));
  if constexpr (std::same_as<T, float> && std::same_as<D, Cpu>) {
    auto& op = static_cast<Attention<T, D>&>(*made.node);
    if (FusedAttention<T>::suits(op)) op.use_native_kernel(std::make_unique<FusedAttention<T>>(op));
  } else if constexpr (std::same_as<T, float>) {
    auto& op = static_cast<Attention<T, D>&>(*made.node);
    if (auto kernel = native_attention(op)) op.use_native_kernel(std::move(kernel));
  }
  return with_shape(std::move(made), plan.result);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(attention);

}  // namespace engine

}  // namespace detail

/// Scaled dot-product attention, softmax(q k^T / sqrt(head_size)) v. It runs in tiles, as FlashAttention does, so the
/// time x time matrix is never stored. `k` and `v` may have more time steps than `q`, or fewer heads (grouped-query
/// attention), each of which then serves consecutive heads of `q`.
/// q: [batch, time, heads, head_size], k: [batch, keys, key_heads, head_size], v: [batch, keys, key_heads, v_size]
/// -> [batch, time, heads, v_size]
template <TensorLike Q, TensorLike K, TensorLike V>
detail::TensorFor<Q> attention(const Q& q, const K& k, const V& v, AttentionOptions options = {}) {
  detail::require_real<Q, K, V>();
  return detail::tensor_like<Q>(detail::attention<detail::ComputedOf<Q>, detail::DeviceOf<Q>>(
      {detail::edge_of(q), detail::edge_of(k), detail::edge_of(v)}, {}, options));
}

/// Attention with a key padding mask of any type, in which 0 hides a key, whatever it and its value hold. A negative
/// mask throws when the op runs. A query that can see no key gives zeros. mask: [batch, keys]
template <TensorLike Q, TensorLike K, TensorLike V, TensorLike M>
detail::TensorFor<Q> attention(const Q& q, const K& k, const V& v, const M& mask, AttentionOptions options = {}) {
  detail::require_real<Q, K, V>();
  detail::require_same_device<Q, M>();
  return detail::tensor_like<Q>(detail::attention<detail::ComputedOf<Q>, detail::DeviceOf<Q>>(
      {detail::edge_of(q), detail::edge_of(k), detail::edge_of(v)},
      {.mask = detail::edge_of(cast<detail::ComputedOf<Q>>(mask))}, options));
}

/// Attention with segments, a bias or sinks, as in `attention(q, k, v, {.bias = b}, {.causal = true})`. The bias and
/// the sinks get gradients. A query that is padding gives zeros.
template <TensorLike Q, TensorLike K, TensorLike V>
detail::TensorFor<Q> attention(const Q& q, const K& k, const V& v,
                               const AttentionInputs<detail::ScalarOf<Q>, detail::DeviceOf<Q>>& inputs,
                               AttentionOptions options) {
  detail::require_real<Q, K, V>();
  return detail::tensor_like<Q>(detail::attention<detail::ComputedOf<Q>, detail::DeviceOf<Q>>(
      {detail::edge_of(q), detail::edge_of(k), detail::edge_of(v)}, detail::extras_of(inputs), options));
}

}  // namespace slimgrad
