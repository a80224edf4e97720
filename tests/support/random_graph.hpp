#pragma once

#include <random>

#include "support/support.hpp"

/// A seeded model with shared values, ties, residuals, views, dropout and batch norm.
template <class T>
struct RandomGraph {
  using Value = TensorOf<T>;

  unsigned seed;
  Index rows;
  Index width;
  std::vector<Linear<T>> layers;
  BatchNorm<T> batch_norm;
  LayerNorm<T> layer_norm;

  RandomGraph(unsigned number, Index row_count, Index features)
      : seed(number), rows(row_count), width(features), batch_norm(width), layer_norm(width) {
    sg::seed(seed);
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
      values.push_back(next(static_cast<int>(random() % 12), a, b, layer));
    }
    const Value other = values[random() % values.size()];
    return sg::cross_entropy(values.back(), Labels::ones({rows})) + sg::mean(other * other);
  }

  void fields(auto&& visit) {
    visit("layers", layers);
    visit("batch_norm", batch_norm);
    visit("layer_norm", layer_norm);
  }

 private:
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
      default:
        return layer(a);
    }
  }
};
