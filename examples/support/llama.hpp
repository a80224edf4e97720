#pragma once

#include <cstdint>
#include <optional>
#include <slimgrad/slimgrad.hpp>
#include <utility>
#include <vector>

namespace examples {

namespace sg = slimgrad;

/// The defaults are those of transformers.
struct LlamaConfig {
  sg::Index vocabulary = 32'000;
  sg::Index positions = 2048;
  sg::Index width = 4096;
  sg::Index hidden = 11'008;
  sg::Index layers = 32;
  sg::Index heads = 32;
  sg::Index key_heads = 32;
  sg::Index head_size = 128;
  double eps = 1e-6;
  double theta = 10'000;
  double dropout = 0;  // Of the attention weights.
  bool attention_bias = false;
  bool mlp_bias = false;
  bool tied = false;
  std::optional<sg::nn::LoraOptions> lora = std::nullopt;  // For every projection of every block; the rest is frozen.
};

/// Llama (Touvron et al., 2023), with the field names of transformers.
template <sg::Real T = float, sg::Device D = sg::Cpu>
struct Llama {
  using Tensor = sg::Tensor<T, D>;
  using Tokens = sg::Tensor<std::int64_t, D>;
  using Linear = sg::nn::Linear<T, D>;
  using Norm = sg::nn::RmsNorm<T, D>;

  /// A Linear, or a Lora over one.
  struct Projection {
    Linear plain;
    std::optional<sg::nn::Lora<T, D>> adapted;

    Projection(sg::Index inputs, sg::Index outputs, bool bias, const LlamaConfig& c)
        : plain(inputs, outputs, {.bias = bias}) {
      if (c.lora) adapted.emplace(std::move(plain), *c.lora);
    }

    template <sg::TensorLike X>
    Tensor operator()(const X& x) const {
      return adapted ? (*adapted)(x) : plain(x);
    }

    void fields(auto&& visit) { adapted ? adapted->fields(visit) : plain.fields(visit); }
  };

  struct Block {
    Norm before_attention, before_mlp;
    Projection query, key, value, out, gate, up, down;

    explicit Block(const LlamaConfig& c)
        : before_attention(c.width, {.eps = c.eps}),
          before_mlp(c.width, {.eps = c.eps}),
          query(c.width, c.heads * c.head_size, c.attention_bias, c),
          key(c.width, c.key_heads * c.head_size, c.attention_bias, c),
          value(c.width, c.key_heads * c.head_size, c.attention_bias, c),
          out(c.heads * c.head_size, c.width, c.attention_bias, c),
          gate(c.width, c.hidden, c.mlp_bias, c),
          up(c.width, c.hidden, c.mlp_bias, c),
          down(c.hidden, c.width, c.mlp_bias, c) {
      sg::set_trainable(before_attention, !c.lora);
      sg::set_trainable(before_mlp, !c.lora);
    }

    Tensor operator()(Tensor x, const LlamaConfig& c, double dropout) const {
      const sg::Index batch = x.shape()[0];
      const sg::Index time = x.shape()[1];
      Tensor normed = before_attention(x);
      const auto heads = [&](const Projection& project) {
        return sg::reshape(project(normed), {batch, time, -1, c.head_size});
      };
      const Tensor q = sg::rope(heads(query), {.theta = c.theta});
      const Tensor k = sg::rope(heads(key), {.theta = c.theta});
      x = x +
          out(sg::reshape(sg::attention(q, k, heads(value), {.causal = true, .dropout = dropout}), {batch, time, -1}));
      normed = before_mlp(x);
      const Tensor opening = gate(normed);
      return x + down(sg::swish(opening) * up(normed));
    }

    void fields(auto&& visit) {
      visit("input_layernorm", before_attention);
      visit("self_attn.q_proj", query);
      visit("self_attn.k_proj", key);
      visit("self_attn.v_proj", value);
      visit("self_attn.o_proj", out);
      visit("post_attention_layernorm", before_mlp);
      visit("mlp.gate_proj", gate);
      visit("mlp.up_proj", up);
      visit("mlp.down_proj", down);
    }
  };

  LlamaConfig config;
  sg::nn::Embedding<T, D> words;
  std::vector<Block> blocks;
  Norm norm;
  Linear head;
  bool training = true;

  explicit Llama(const LlamaConfig& c)
      : config(c),
        words(c.vocabulary, c.width),
        norm(c.width, {.eps = c.eps}),
        head(c.width, c.vocabulary, {.bias = false}) {
    for (sg::Index i = 0; i < c.layers; ++i) blocks.emplace_back(c);
    if (c.tied) head.weight = words.weight.tied();
    for (auto* weight : {&words.weight, &norm.weight, &head.weight}) weight->set_trainable(!c.lora);
  }

  /// From [batch, time] to [batch, time, width]. `head` makes logits of it.
  Tensor operator()(const Tokens& tokens) const {
    Tensor x = words(tokens);
    for (const Block& block : blocks) x = block(x, config, training ? config.dropout : 0);
    return norm(x);
  }

  /// Each row has one token more than the model reads, and each is predicted from those before it.
  [[nodiscard]] Tensor loss(const Tokens& rows) const {
    return sg::cross_entropy(head((*this)(sg::slice(rows, 1, 0, -1))), sg::slice(rows, 1, 1, rows.shape()[1]));
  }

  /// The adapters' alpha, which after resuming is the checkpoint's.
  [[nodiscard]] double alpha() const {
    const auto& first = blocks.at(0).query.adapted;
    return first ? first->options.alpha : 0;
  }

  /// Makes the adapters part of the weights.
  void merge() {
    for (Block& b : blocks) {
      for (Projection* each : {&b.query, &b.key, &b.value, &b.out, &b.gate, &b.up, &b.down}) {
        if (each->adapted) each->adapted->merge();
      }
    }
  }

  void fields(auto&& visit) {
    visit("model.embed_tokens", words);
    visit("model.layers", blocks);
    visit("model.norm", norm);
    visit("lm_head", head);
  }
};

}  // namespace examples
