#pragma once

#include <slimgrad/slimgrad.hpp>
#include <vector>

namespace examples {

namespace sg = slimgrad;

/// One very wide hidden layer, so that activations and gradients are as large as the weights.
template <sg::Real T = float, sg::Device D = sg::Cpu>
struct Wide {
  static constexpr sg::Index features = 256;

  sg::nn::Linear<T, D> up;
  sg::nn::BatchNorm<T, D> norm;
  sg::nn::Linear<T, D> down;

  explicit Wide(sg::Index width) : up(features, width), norm(width), down(width, 1) {}

  sg::Tensor<T, D> operator()(const sg::Tensor<T, D>& x) {
    auto z = up(x);
    return down(norm(z * sg::sigmoid(z)));  // One kernel each way; the sigmoid is never stored.
  }

  void fields(auto&& visit) {
    visit("up", up);
    visit("norm", norm);
    visit("down", down);
  }
};

/// Blocks of x + down(gelu(up(norm(x)))).
template <sg::Real T = float, sg::Device D = sg::Cpu>
struct ResidualMlp {
  struct Block {
    sg::nn::LayerNorm<T, D> norm;
    sg::nn::Linear<T, D> up;
    sg::nn::Linear<T, D> down;

    Block(sg::Index width, sg::Index hidden) : norm(width), up(width, hidden), down(hidden, width) {}

    sg::Tensor<T, D> operator()(const sg::Tensor<T, D>& x) const { return x + down(sg::gelu_tanh(up(norm(x)))); }

    void fields(auto&& visit) {
      visit("norm", norm);
      visit("up", up);
      visit("down", down);
    }
  };

  std::vector<Block> blocks;

  ResidualMlp(int depth, sg::Index width, sg::Index hidden) {
    blocks.reserve(depth);
    for (int i = 0; i < depth; ++i) blocks.emplace_back(width, hidden);
  }

  sg::Tensor<T, D> operator()(sg::Tensor<T, D> x) const {
    for (const Block& block : blocks) x = block(x);
    return x;
  }

  void fields(auto&& visit) { visit("blocks", blocks); }
};

}  // namespace examples
