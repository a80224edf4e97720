#pragma once

// One decoder-only transformer for every family.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/batch.hpp"
#include "slimgrad/lm/detail/model/layers.hpp"
#include "slimgrad/lm/detail/model/names.hpp"

namespace slimgrad::lm::detail {

/// What one pass reads. Tensors are [rows, time], but with a cache `segments` covers the earlier steps too.
template <Real T, Device D>
struct Pass {
  using Ids = Tensor<std::int64_t, D>;

  Ids ids;
  std::optional<Ids> segments{};
  std::optional<Ids> positions{};  // By default they count from `offset`.
  Index offset = 0;
  KvCache<T, D>* cache = nullptr;
  bool training = false;
};

template <Real T, Device D>
struct Block {
  Norm<T, D> before_attention, after_attention, before_mlp, after_mlp, query_norm, key_norm;
  Projection<T, D> query, key, value, qkv, out;
  Mlp<T, D> mlp;
  Experts<T, D> experts;

  Block(const Config& c, const LayerConfig& layer) : before_attention(c.width, c), before_mlp(c.width, c) {
    if (c.normalizes_branches) after_attention = {c.width, c}, after_mlp = {c.width, c};
    if (c.normalizes_heads) query_norm = {c.head_size, c}, key_norm = {c.head_size, c};
    if (c.fuses_qkv) {
      qkv = {c.width, (c.heads + 2 * c.key_heads) * c.head_size, c.qkv_bias};
    } else {
      query = {c.width, c.heads * c.head_size, c.qkv_bias};
      key = {c.width, c.key_heads * c.head_size, c.qkv_bias};
      value = {c.width, c.key_heads * c.head_size, c.qkv_bias};
    }
    out = {c.heads * c.head_size, c.width, c.out_bias};
    layer.has_experts ? void(experts = Experts<T, D>(c)) : void(mlp = {c.hidden, c});
  }

  /// x: [rows, time, width] -> the same shape
  Tensor<T, D> operator()(Tensor<T, D> x, const Pass<T, D>& pass, const Config& c, Index number) const {
    const double p = pass.training ? c.branch_dropout : 0;
    x = x + dropout(after_attention(attend(before_attention(x, c), pass, c, number), c), p);
    const Tensor<T, D> normed = before_mlp(x, c);
    return x + dropout(after_mlp(experts.router ? experts(normed, c) : mlp(normed, c), c), p);
  }

  void for_each_part(const Names& names, const std::string& prefix, Visitor auto&& visit) {
    const auto visit_mlp = [&](const MlpNames& own, auto& parts) {
      visit(prefix + own.gate, parts.gate);
      visit(prefix + (parts.gate || own.fused.empty() ? own.up : own.fused), parts.up);
      visit(prefix + own.down, parts.down);
    };
    for (const auto& [name, norm] : {std::pair(names.before_attention, &before_attention),
                                     {names.query_norm, &query_norm},
                                     {names.key_norm, &key_norm},
                                     {names.after_attention, &after_attention},
                                     {names.before_mlp, &before_mlp},
                                     {names.after_mlp, &after_mlp}})
      visit(prefix + name, *norm);
    for (const auto& [name, projection] : {std::pair(names.qkv, &qkv),
                                           {names.query, &query},
                                           {names.key, &key},
                                           {names.value, &value},
                                           {names.out, &out}})
      visit(prefix + name, *projection);
    visit_mlp(names.mlp, mlp);
    visit(prefix + names.router, experts.router);
    visit_mlp(names.experts, experts);
    visit(prefix + names.shared_gate, experts.shared_gate);
    visit_mlp(names.shared, experts.shared);
  }

 private:
  [[nodiscard]] Tensor<T, D> attend(const Tensor<T, D>& x, const Pass<T, D>& pass, const Config& c,
                                    Index number) const {
    const LayerConfig& layer = c.layers[number];
    const Shape heads(x.shape()[0], x.shape()[1], -1, c.head_size);
    const std::vector<Tensor<T, D>> parts =
        qkv ? split(reshape(qkv(x), heads), 2, {c.heads, c.key_heads, c.key_heads})
            : std::vector{reshape(query(x), heads), reshape(key(x), heads), reshape(value(x), heads)};
    RopeOptions rotary = layer.window > 0 ? c.windowed_rope : c.rope;
    rotary.offset = pass.positions ? 0 : pass.offset;
    const auto placed = [&](const Tensor<T, D>& y) {
      return c.is_gpt2 ? y : pass.positions ? rope(y, *pass.positions, rotary) : rope(y, rotary);
    };
    const Tensor<T, D> q = placed(query_norm(parts[0], c));
    const Tensor<T, D> k = placed(key_norm(parts[1], c));
    const AttentionOptions options{.causal = true,
                                   .dropout = pass.training ? c.attention_dropout : 0,
                                   .scale = layer.scale,
                                   .window = layer.window,
                                   .softcap = c.attention_softcap};
    const Tensor<T, D> mixed = pass.cache != nullptr
                                   ? pass.cache->attention(number, q, k, parts[2], {.segments = pass.segments}, options)
                                   : attention(q, k, parts[2], {.segments = pass.segments}, options);
    return out(reshape(mixed, {heads[0], heads[1], -1}));
  }
};

/// A module that shows a decoder's parts under some file's names.
template <std::destructible Whole>
struct Named {
  Whole& whole;
  Names names;

  void fields(Visitor auto&& visit) {
    whole.for_each_part(names, [&](const std::string& name, auto& part) {
      if constexpr (requires { part.adapted; }) {
        part.adapted ? visit(name, *part.adapted) : visit(name, part.plain);
      } else {
        visit(name, part);
      }
    });
  }
};

/// Its weights take no memory until they are loaded.
template <Real T, Device D>
struct Decoder {
  using Ids = Tensor<std::int64_t, D>;

  Config config;
  Projection<T, D> token_embedding;
  Parameter<T, D> positions;
  std::vector<Block<T, D>> blocks;
  Norm<T, D> norm;
  Projection<T, D> head;
  bool training = false;

  explicit Decoder(const Config& c)
      : config(c), token_embedding(c.width, c.vocabulary, false), norm(c.width, c), head(c.width, c.vocabulary, false) {
    if (c.is_gpt2) positions = Tensor<T, D>::randn({c.context, c.width});
    for (const LayerConfig& layer : c.layers) blocks.emplace_back(c, layer);
    if (c.tied) head.weight() = token_embedding.weight().tied();
  }

  /// The last block's output. -> [rows, time, width]
  [[nodiscard]] Tensor<T, D> hidden(const Pass<T, D>& pass) const {
    Tensor<T, D> x = token_embedding.rows(pass.ids, {.padding_idx = config.padding});
    if (config.embedding_scale != 1) x = x * static_cast<double>(static_cast<T>(config.embedding_scale));
    if (positions)
      x = x +
          embedding(positions, pass.positions ? *pass.positions : Ids::arange(pass.offset, pass.offset + x.shape()[1]));
    x = dropout(x, pass.training ? config.embedding_dropout : 0);
    for (Index i = 0; i < std::ssize(blocks); ++i) x = blocks[i](x, pass, config, i);
    return x;
  }

  /// x: [..., width] -> [..., vocabulary]
  [[nodiscard]] Tensor<T, D> logits_of(const Tensor<T, D>& x) const {
    Tensor<T, D> logits = head(norm(x, config));
    if (config.logit_softcap > 0) return tanh(logits / config.logit_softcap) * config.logit_softcap;
    return logits;
  }

  [[nodiscard]] Tensor<T, D> logits(const Batch& batch) const {
    if (std::ranges::max(batch.positions) >= config.context)
      fail<ValueError>("a sequence is longer than the model's context of ", config.context, " tokens");
    const Shape shape(batch.rows, batch.length);
    Pass<T, D> pass{.ids = Ids::from(batch.ids, shape), .training = training};
    // Padding comes last, so a row of one sequence needs only the causal mask.
    if (std::ranges::max(batch.segments) > 1)
      pass.segments = Ids::from(batch.segments, shape), pass.positions = Ids::from(batch.positions, shape);
    return logits_of(hidden(pass));
  }

  [[nodiscard]] Tensor<T, D> loss(const Batch& batch) const {
    return cross_entropy(logits(batch), Ids::from(batch.targets, {batch.rows, batch.length}),
                         {.ignore_index = no_label});
  }

  /// Visits every Projection, Norm and Parameter, the empty ones too.
  void for_each_part(const Names& names, Visitor auto&& visit) {
    visit(names.token_embedding, token_embedding);
    visit(names.positions, positions);
    for (std::size_t i = 0; i < blocks.size(); ++i)
      blocks[i].for_each_part(names, text_of(names.layers, i, "."), visit);
    visit(names.norm, norm);
    visit(names.head, head);
  }

  template <std::invocable<const std::string&, Projection<T, D>&> Visit>
  void for_each_projection(Visit visit) {
    for_each_part(transformers_names(config), [&](const std::string& name, auto& part) {
      if constexpr (requires { part.adapted; }) {
        if (part) visit(name, part);
      }
    });
  }

  void merge() {
    config.tied = config.tied && !token_embedding.adapted && !head.adapted;
    for_each_projection([](const std::string& /*name*/, Projection<T, D>& projection) { projection.merge(); });
  }

  void fields(Visitor auto&& visit) { Named<Decoder>{*this, transformers_names(config)}.fields(visit); }
};

}  // namespace slimgrad::lm::detail
