#pragma once

#include <cstdint>
#include <slimgrad/slimgrad.hpp>
#include <vector>

namespace examples {

namespace sg = slimgrad;

/// The defaults are the model of 124 million parameters.
struct Gpt2Config {
  sg::Index vocabulary = 50'257;
  sg::Index positions = 1024;
  sg::Index width = 768;
  sg::Index hidden = 3072;
  sg::Index layers = 12;
  sg::Index heads = 12;
  double eps = 1e-5;
  double dropout = 0;
};

/// GPT-2 (Radford et al., 2019), with the field names of its published weights.
template <sg::Real T = float, sg::Device D = sg::Cpu>
struct Gpt2 {
  using Tensor = sg::Tensor<T, D>;
  using Tokens = sg::Tensor<std::int64_t, D>;
  using Linear = sg::nn::Linear<T, D>;
  using Norm = sg::nn::LayerNorm<T, D>;

  struct Block {
    sg::Index heads;
    Norm before_attention, before_mlp;
    Linear qkv, out, up, down;

    explicit Block(const Gpt2Config& c)
        : heads(c.heads),
          before_attention(c.width, {.eps = c.eps}),
          before_mlp(c.width, {.eps = c.eps}),
          qkv(c.width, 3 * c.width),
          out(c.width, c.width),
          up(c.width, c.hidden),
          down(c.hidden, c.width) {}

    Tensor operator()(Tensor x, double dropout) const {
      const Tensor all = sg::reshape(qkv(before_attention(x)), {x.shape()[0], x.shape()[1], 3 * heads, -1});
      const auto part = [&](sg::Index i) { return sg::slice(all, 2, i * heads, (i + 1) * heads); };
      const Tensor mixed = sg::attention(part(0), part(1), part(2), {.causal = true, .dropout = dropout});
      x = x + sg::dropout(out(sg::reshape(mixed, x.shape())), dropout);
      return x + sg::dropout(down(sg::gelu_tanh(up(before_mlp(x)))), dropout);
    }

    void fields(auto&& visit) {
      visit("ln_1", before_attention);
      visit("attn.c_attn", qkv);
      visit("attn.c_proj", out);
      visit("ln_2", before_mlp);
      visit("mlp.c_fc", up);
      visit("mlp.c_proj", down);
    }
  };

  Gpt2Config config;
  sg::nn::Embedding<T, D> words, places;
  std::vector<Block> blocks;
  Norm norm;
  Linear head;
  bool training = true;

  explicit Gpt2(const Gpt2Config& c = {})
      : config(c),
        words(c.vocabulary, c.width),
        places(c.positions, c.width),
        norm(c.width, {.eps = c.eps}),
        head(c.width, c.vocabulary, {.bias = false}) {
    for (sg::Index i = 0; i < c.layers; ++i) blocks.emplace_back(c);
    head.weight = words.weight.tied();
  }

  /// From [batch, time] to [batch, time, width]. `head` makes logits of it.
  Tensor operator()(const Tokens& tokens) const {
    const double dropout = training ? config.dropout : 0;
    Tensor x = sg::dropout(words(tokens) + sg::slice(places.weight, 0, 0, tokens.shape()[1]), dropout);
    for (const Block& block : blocks) x = block(x, dropout);
    return norm(x);
  }

  /// Each row has one token more than the model reads, and each is predicted from those before it.
  [[nodiscard]] Tensor loss(const Tokens& rows) const {
    return sg::cross_entropy(head((*this)(sg::slice(rows, 1, 0, -1))), sg::slice(rows, 1, 1, rows.shape()[1]));
  }

  void fields(auto&& visit) {
    visit("wte", words);
    visit("wpe", places);
    visit("h", blocks);
    visit("ln_f", norm);
    visit("lm_head", head);
  }
};

}  // namespace examples
