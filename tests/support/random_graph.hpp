#pragma once

#include <random>

#include "support/support.hpp"

/// Odd seeds run in slabs, on one worker or two.
struct Setting {
  Threads threads;
  Slabs slabs;

  explicit Setting(unsigned seed) : threads(seed % 4 == 1 ? 1 : 2), slabs(seed % 2 == 0 ? 0 : seed % 3 + 1) {}
};

/// A seeded model with shared values, ties, residuals, views, dropout, norms, attention, an embedding, convolutions,
/// LoRA, experts, a fused projection, reductions over classes, a weight with many readers, and losses that are built
/// late.
template <class T>
struct RandomGraph {
  using Value = TensorOf<T>;

  bool attends = true;  // Attention has no second derivative.
  unsigned seed;
  Index rows;
  Index width;
  std::vector<Linear<T>> layers;
  BatchNorm<T> batch_norm;
  LayerNorm<T> layer_norm;
  Embedding<T> table;
  sg::nn::Conv2d<T, Device> dense, depthwise;
  sg::nn::Lora<T, Device> widening, narrowing;

  RandomGraph(unsigned number, Index row_count, Index features)
      : seed(number),
        rows(row_count),
        width(features),
        batch_norm((sg::seed(seed), width)),
        layer_norm(width),
        table(3, width),
        dense(width, width, {3, 1}, {.padding = {1, 0}}),
        depthwise(width, width, {3, 1}, {.padding = {1, 0}, .groups = width}),
        widening(Linear<T>(width, 2 * width), {.rank = 2, .alpha = 1}),
        narrowing(Linear<T>(2 * width, width), {.rank = 2, .alpha = 1}) {
    for (auto* b : {&widening.b, &narrowing.b}) b->assign(Value::rand(b->shape()));
    layers.reserve(4);
    for (int i = 0; i < 4; ++i) layers.emplace_back(width, width);
    layers[1].weight = layers[0].weight.tied();
    layers[2].weight.set_trainable(seed % 3 != 0);
  }

  [[nodiscard]] Value loss() const {
    sg::seed(seed + 1000);
    std::mt19937 random(seed);
    std::vector<Value> values{layers[3](Value::randn({rows, width}))};
    for (int i = 0; i < 16; ++i) {
      const Value a = values.back();
      const Value b = values[random() % values.size()];
      const auto& layer = layers[random() % layers.size()];
      values.push_back(next(static_cast<int>(random() % 23), a, b, layer));
    }
    Value total = sg::cross_entropy(values.back(), Labels::ones({rows}));
    for (unsigned i = 0; i <= seed % 3; ++i) {
      const Value& other = values[random() % values.size()];
      total += sg::mean(other * other);
    }
    return total;
  }

  void fields(auto&& visit) {
    visit("layers", layers);
    visit("batch_norm", batch_norm);
    visit("layer_norm", layer_norm);
    visit("table", table);
    visit("dense", dense);
    visit("depthwise", depthwise);
    visit("widening", widening);
    visit("narrowing", narrowing);
  }

 private:
  [[nodiscard]] Value as_image(const Value& x) const { return sg::reshape(x, {1, rows, 1, width}); }

  [[nodiscard]] Value attend(const Value& a, const Value& b) const {
    const Value q = sg::rope(sg::reshape(a, {1, rows, 2, width / 2}));
    const Value kv = sg::reshape(b, q.shape());
    const Tensor mask = Tensor::rand({1, rows}) < 0.8;
    return sg::reshape(
        seed % 4 < 2 ? sg::attention(q, kv, kv, mask, {.dropout = 0.1}) : sg::attention(q, q, kv, {.causal = true}),
        a.shape());
  }

  [[nodiscard]] static Value repeat(Value a, const Value& b, const Linear<T>& layer) {
    for (int i = 0; i < 9; ++i) a = sg::tanh(layer(a)) + b * 0.5;
    return a;
  }

  [[nodiscard]] static Value summaries(const Value& logits, const Value& other) {
    return sg::unsqueeze(sg::tanh(sg::entropy(logits) - sg::logsumexp(logits) + sg::kl_div(logits, other)), 1);
  }

  /// Leaves out the first row, and ignores about half of the others.
  [[nodiscard]] Value late_loss(const Value& logits) const {
    const Labels labels = sg::cast<std::int64_t>((Tensor::rand({rows - 1}) < 0.5) * -100);
    return sg::tanh(sg::cross_entropy(sg::slice(logits, 0, 1, rows), labels, {.reduction = sg::Reduction::Sum}));
  }

  [[nodiscard]] Value mixture(const Value& a, const Linear<T>& layer) const {
    const Value experts = sg::reshape(widening.weight, {2, width, width});
    const Labels ids = sg::topk(Tensor::rand({rows, 2}), 1).ids;
    return sg::squeeze(sg::expert_linear(sg::unsqueeze(layer(a), 1), experts, ids), 1);
  }

  [[nodiscard]] Value next(int choice, const Value& a, const Value& b, const Linear<T>& layer) const {
    switch (choice) {
      case 0:
        return a + b;
      case 1:
        return sg::tanh(a) * b;
      case 2:
        return sg::swish(a);
      case 3:
        return sg::dropout(a, 0.3);
      case 4:
        return batch_norm(a);
      case 5:
        return layer_norm(a);
      case 6:
        return sg::softmax(a);
      case 7:
        return sg::concat({sg::slice(a, 1, 1, width), sg::slice(b, 1, 0, 1)}, 1);
      case 8:
        return sg::matmul(a, layer.weight) + layer.bias;
      case 9:
        return sg::saving(sg::save::Recompute{}, [&] { return b + layer(sg::swish(layers[2](a))); });
      case 10:
        return attends ? attend(a, b) : sg::reshape(sg::rope(sg::reshape(a, {1, rows, 2, width / 2})), a.shape());
      case 11:
        return a + table(sg::cast<std::int64_t>(Tensor::rand({rows}) * 3));
      case 12:
        return sg::reshape(dense(as_image(a)), a.shape());
      case 13:
        return sg::reshape(sg::avg_pool2d(depthwise(as_image(a)), {3, 1}, {.stride = 1, .padding = {1, 0}}), a.shape());
      case 14:
        return b + narrowing(sg::gelu(widening(a)));
      case 15:
        return sg::slice(widening(a), 1, 1, width + 1);
      case 16:
        return repeat(a, b, layer);
      case 17: {
        const auto halves = sg::split(sg::linear(a, widening.weight, widening.bias), 1, {width, width});
        return layer(sg::swish(halves[0]) * halves[1]);
      }
      case 18:
        return b * summaries(layer(a), layers[3](b));
      case 19:
        return b * late_loss(layer(a));
      case 20:
        return mixture(a, layer);
      default:
        return layer(a);
    }
  }
};
