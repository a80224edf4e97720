#pragma once

#include <slimgrad/slimgrad.hpp>
#include <vector>

namespace examples {

namespace sg = slimgrad;

/// One layer, with PyTorch's order of gates.
template <sg::Real T = float, sg::Device D = sg::Cpu>
struct Lstm {
  using Tensor = sg::Tensor<T, D>;

  sg::Index size;
  sg::nn::Linear<T, D> from_input;
  sg::nn::Linear<T, D> from_state;

  Lstm(sg::Index features, sg::Index hidden)
      : size(hidden), from_input(features, 4 * hidden), from_state(hidden, 4 * hidden) {}

  /// From [time, batch, features] to [time, batch, hidden].
  Tensor operator()(const Tensor& x) const {
    const Tensor inputs = from_input(x);
    Tensor h = Tensor::zeros({1, x.shape()[1], size});
    Tensor c = h;
    std::vector<Tensor> outputs;
    for (sg::Index t = 0; t < x.shape()[0]; ++t) {
      const Tensor gates = sg::slice(inputs, 0, t, t + 1) + from_state(h);
      const auto gate = [&](sg::Index i) { return sg::slice(gates, 2, i * size, (i + 1) * size); };
      c = sg::sigmoid(gate(1)) * c + sg::sigmoid(gate(0)) * sg::tanh(gate(2));
      h = sg::sigmoid(gate(3)) * sg::tanh(c);
      outputs.push_back(h);
    }
    return sg::concat(outputs, 0);
  }

  void fields(auto&& visit) {
    visit("from_input", from_input);
    visit("from_state", from_state);
  }
};

}  // namespace examples
