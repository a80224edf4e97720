#pragma once

// The decoder's small parts.

#include <cstdint>
#include <optional>
#include <slimgrad/slimgrad.hpp>
#include <type_traits>

#include "slimgrad/lm/detail/model/config.hpp"

namespace slimgrad::lm::detail {

/// It is called with the name of each part, and the part.
template <class Visit>
concept Visitor = std::is_class_v<std::remove_cvref_t<Visit>>;

/// A Linear, or a Lora over one.
template <Real T, Device D>
struct Projection {
  nn::Linear<T, D> plain{Parameter<T, D>(), Parameter<T, D>()};
  std::optional<nn::Lora<T, D>> adapted;

  Projection() = default;
  Projection(Index inputs, Index outputs, bool bias) : plain(inputs, outputs, {.bias = bias}) {}

  explicit operator bool() const { return adapted || plain.weight; }
  [[nodiscard]] Parameter<T, D>& weight() { return adapted ? adapted->weight : plain.weight; }
  [[nodiscard]] Parameter<T, D>& bias() { return adapted ? adapted->bias : plain.bias; }

  Tensor<T, D> operator()(const Tensor<T, D>& x) const { return adapted ? (*adapted)(x) : plain(x); }

  /// The weight as an embedding table.
  [[nodiscard]] Tensor<T, D> rows(const Tensor<std::int64_t, D>& ids, const EmbeddingOptions& options) const {
    if (!adapted) return embedding(plain.weight, ids, options);
    const Tensor<T, D> change = matmul(embedding(adapted->b, ids, options), adapted->a);
    return embedding(adapted->weight, ids, options) +
           Tensor<T, D>(change * (adapted->options.alpha / static_cast<double>(adapted->options.rank)));
  }

  void merge() {
    if (!adapted) return;
    plain = adapted->merge();
    adapted.reset();
  }
};

template <Real T, Device D>
struct Norm {
  Parameter<T, D> weight, bias;

  Norm() = default;
  Norm(Index size, const Config& config) : weight(Tensor<T, D>::ones({size})) {
    if (config.is_gpt2) bias = Tensor<T, D>::zeros({size});
  }

  /// An empty one changes nothing.
  Tensor<T, D> operator()(const Tensor<T, D>& x, const Config& config) const {
    if (!weight) return x;
    if (bias) return layer_norm(x, weight, bias, {.eps = config.eps});
    return config.norm_offset == 0 ? rms_norm(x, weight, {.eps = config.eps})
                                   : rms_norm(x, Tensor<T, D>(weight + config.norm_offset), {.eps = config.eps});
  }

  void fields(Visitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
  }
};

template <Real T, Device D>
Tensor<T, D> activated(const Tensor<T, D>& x, Activation activation) {
  if (activation == Activation::Silu) return swish(x);
  if (activation == Activation::GeluTanh) return gelu_tanh(x);
  if (activation == Activation::Gelu) return gelu(x);
  return relu(x);
}

/// SwiGLU or GeGLU. Each is one expression, so that the activation fuses with the product.
template <Real T, Device D>
Tensor<T, D> gated(const Tensor<T, D>& gate, const Tensor<T, D>& up, Activation activation) {
  if (activation == Activation::Silu) return swish(gate) * up;
  if (activation == Activation::GeluTanh) return gelu_tanh(gate) * up;
  return activated(gate, activation) * up;
}

/// The same for the two halves of one projection.
template <Real T, Device D>
Tensor<T, D> gated(const Tensor<T, D>& both, Activation activation) {
  const Index half = both.shape()[-1] / 2;
  return gated(slice(both, -1, 0, half), slice(both, -1, half, 2 * half), activation);
}

template <Real T, Device D>
struct Mlp {
  Projection<T, D> gate, up, down;

  Mlp() = default;
  Mlp(Index hidden, const Config& config) {
    if (!config.is_gpt2 && !config.fuses_gate) gate = {config.width, hidden, config.mlp_bias};
    up = {config.width, config.fuses_gate ? 2 * hidden : hidden, config.mlp_bias};
    down = {hidden, config.width, config.mlp_bias};
  }

  Tensor<T, D> operator()(const Tensor<T, D>& x, const Config& config) const {
    if (!gate) return down(config.fuses_gate ? gated(up(x), config.activation) : activated(up(x), config.activation));
    const Tensor<T, D> opening = gate(x);
    return down(gated(opening, up(x), config.activation));
  }
};

/// A mixture of experts, and perhaps one more that every token uses.
template <Real T, Device D>
struct Experts {
  Parameter<T, D> router, gate, up, down, shared_gate;
  Mlp<T, D> shared;

  Experts() = default;
  explicit Experts(const Config& config) : router(Tensor<T, D>::randn({config.experts, config.width})) {
    if (!config.fuses_expert_gate) gate = Tensor<T, D>::randn({config.experts, config.expert_hidden, config.width});
    up = Tensor<T, D>::randn({config.experts, (gate ? 1 : 2) * config.expert_hidden, config.width});
    down = Tensor<T, D>::randn({config.experts, config.width, config.expert_hidden});
    if (config.shared_hidden == 0) return;
    shared = {config.shared_hidden, config};
    shared_gate = Tensor<T, D>::randn(config.flat_shared_gate ? Shape(config.width) : Shape(1, config.width));
  }

  Tensor<T, D> operator()(const Tensor<T, D>& x, const Config& config) const {
    const Tensor<T, D> scores = linear(x, router);
    const TopK<T, D> best = topk(scores, config.chosen_experts);
    const Tensor<T, D> shares = config.normalizes_chosen ? softmax(best.values) : gather(softmax(scores), -1, best.ids);
    const auto through = [&](const Parameter<T, D>& weight) {
      return expert_linear(unsqueeze(x, -2), weight, best.ids);
    };
    const Tensor<T, D> first = through(gate ? gate : up);
    const Tensor<T, D> inner = gate ? gated(first, through(up), config.activation) : gated(first, config.activation);
    Tensor<T, D> mixed = sum(expert_linear(inner, down, best.ids) * unsqueeze(shares, -1), -2);
    if (!shared_gate) return mixed;
    const Tensor<T, D> opening = sigmoid(linear(x, reshape(shared_gate, {1, config.width})));
    return mixed + Tensor<T, D>(opening * shared(x, config));
  }
};

}  // namespace slimgrad::lm::detail
