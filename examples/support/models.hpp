#pragma once

#include <slimgrad/slimgrad.hpp>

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

}  // namespace examples
