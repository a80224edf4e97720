#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "slimgrad/ops/attention.hpp"
#include "slimgrad/ops/attention_step.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {
namespace detail {

/// One layer's part of a KvCache.
struct CachedLayer {
  Edge keys, values;  // [batch, capacity, heads, size], stored head by head.
  Index length = 0;
  /// The steps that have been written. It lags behind `length` until `latest` has run.
  std::shared_ptr<Index> written = std::make_shared<Index>(0);
  Edge latest;
};

/// Attention whose keys and values are views of a cache. It first copies its last two inputs to their last steps. No
/// other op writes those steps, so running it again changes nothing.
template <Real T, Device D>
class CachedAttention final : public Attention<T, D> {
 public:
  CachedAttention(const AttentionPartition& plan, std::vector<Edge> operands, std::shared_ptr<Index> written)
      : Attention<T, D>(plan, std::move(operands)), written_(std::move(written)) {
    with_step([&](const auto& step) { this->traits.forward_scratch = step.scratch_bytes(); });
  }

  void forward(const Call& call) const override {
    const Index keys = this->partition().keys;
    for (int i = 0; i < 2; ++i) {
      const Region<const T> fresh = call.input<T>(static_cast<int>(call.inputs.size()) - 2 + i);
      copy<T, D>(fresh.shape(), fresh, sliced(call.inputs[1 + i].value_view<T>(), 1, keys - fresh.shape()[1], keys));
    }
    *written_ = std::max(*written_, keys);
    if (!with_step([&](const auto& step) { step.run(call); })) Attention<T, D>::forward(call);
  }

  [[nodiscard]] Needs needs(int /*input*/) const override {
    fail<ValueError>("KvCache: attention over a cache has no gradient; train with sg::attention");
  }

 private:
  /// False if there is no kernel for one step of this attention.
  template <std::copy_constructible Use>
  bool with_step([[maybe_unused]] Use use) const {
    if constexpr (std::same_as<D, Cpu>) {
      if (!AttentionStep<T>::suits(this->partition())) return false;
      if constexpr (std::same_as<T, float>) {
        if (is_low_precision(this->type)) return use(AttentionStep<bfloat16>(this->partition())), true;
      }
      use(AttentionStep<T>(this->partition()));
    }
    return std::same_as<D, Cpu>;
  }

  std::shared_ptr<Index> written_;
};

inline namespace engine {

template <std::floating_point T, Device D>
Edge cached_attention(CachedLayer& layer, Type type, Index capacity, std::vector<Edge> operands,
                      const AttentionExtras& extras, const AttentionOptions& options) {
  const Edge k = operands[1];
  const Edge v = operands[2];
  check_attention(operands[0].shape(), k.shape(), v.shape(), options);
  if (k.shape()[1] < 1 || k.shape()[1] > capacity - layer.length) {
    fail<ShapeError>("KvCache: k has ", k.shape()[1], " time steps but must have from 1 to the ",
                     capacity - layer.length, " that are left of the capacity of ", capacity);
  }
  const auto room_for = [&](const Edge& existing, const Shape& fresh) {
    if (existing.node && existing.shape() != with_length(fresh, 1, capacity))
      fail<ShapeError>("KvCache: k or v has shape ", fresh, " but this layer's cache has ", existing.shape());
    if (existing.node) return existing;
    const Shape shape(fresh[0], fresh[2], capacity, fresh[3]);
    const Buffer buffer(allocator<D>(), bytes_of(type, checked_elements("KvCache", shape)),
                        {Category::Activation, "KvCache", shape});
    const Edge leaf = make_edge<Leaf>(type, shape, buffer);
    return leaf.viewed(leaf.layout.transposed(1, 2));
  };
  const Edge keys = room_for(layer.keys, k.shape());
  const Edge values = room_for(layer.values, v.shape());
  const Index length = layer.length + k.shape()[1];
  operands[1] = keys.viewed(keys.layout.sliced(1, 0, length));
  operands[2] = values.viewed(values.layout.sliced(1, 0, length));
  const AttentionPartition plan = partition_attention<T, D>(operands, extras, options);
  operands.insert(operands.end(), {k, v});
  if (*layer.written < layer.length) read<D>(std::span(&layer.latest, 1));
  layer = {keys, values, length, layer.written,
           make_edge<CachedAttention<T, D>>(plan, std::move(operands), layer.written)};
  return with_shape(layer.latest, plan.result);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(cached_attention);

}  // namespace engine
}  // namespace detail

/// The keys and values of a model's earlier time steps, for generating a step at a time. Each layer's room is allocated
/// once, at its first use, and nothing in it is ever copied or moved.
template <Real T = float, Device D = Cpu>
class KvCache {
 public:
  /// It holds up to `capacity` steps, and may be used until one of the model's weights changes.
  template <Module M>
  KvCache(const M& model, Index capacity) : capacity_(capacity) {
    if (capacity < 1) detail::fail<ValueError>("KvCache: the capacity is ", capacity, " but must be at least 1");
    for (const detail::Field& field : detail::weight_fields(model))
      weights_.emplace_back(field.parameter, field.parameter->version);
  }

  KvCache(KvCache&&) noexcept = default;
  KvCache& operator=(KvCache&&) noexcept = default;
  ~KvCache() = default;

  /// How many steps a layer has been given.
  [[nodiscard]] Index length(Index layer = 0) const { return layers_.contains(layer) ? layers_.at(layer).length : 0; }

  /// Appends `k` and `v` to those of `layer`, which is any number, and gives `sg::attention` over them all. The
  /// segments and the bias cover all the keys. The result has no gradient.
  /// q, k, v: [batch, new steps, heads, size] -> [batch, new steps, heads of q, size of v]
  template <detail::TensorOf<T, D> Q, detail::TensorOf<T, D> K, detail::TensorOf<T, D> V>
  Tensor<T, D> attention(Index layer, const Q& q, const K& k, const V& v, const AttentionInputs<T, D>& inputs = {},
                         const AttentionOptions& options = {.causal = true}) {
    // Once for each pass of the model is enough.
    if (layers_.empty() || layer <= layers_.begin()->first) require_current();
    return detail::as_tensor<T, D>(detail::cached_attention<detail::Computed<T>, D>(
        layers_[layer], detail::type_of<T>, capacity_, {detail::edge_of(q), detail::edge_of(k), detail::edge_of(v)},
        detail::extras_of(inputs), options));
  }

 private:
  void require_current() const {
    for (const auto& [weight, version] : weights_) {
      if (weight->version == version) continue;
      detail::fail<StaleError>("KvCache: '", weight->name, "' has changed since the cache was made; start a new one");
    }
  }

  Index capacity_;
  std::vector<std::pair<std::shared_ptr<detail::ParameterImpl>, std::uint64_t>> weights_;
  std::map<Index, detail::CachedLayer> layers_;
};

}  // namespace slimgrad
