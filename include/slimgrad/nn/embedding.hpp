#pragma once

#include "slimgrad/nn/initialize.hpp"
#include "slimgrad/ops/gather.hpp"

namespace slimgrad::nn {

/// A lookup table of `count` vectors, like torch.nn.Embedding. The weight starts as standard normal.
/// ids: [...] -> [..., size]
template <Real T = float, Device D = Cpu>
struct Embedding {
  Parameter<T, D> weight;  ///< [count, size]

  [[gnu::cold]] Embedding(Index count, Index size)
      : weight(Tensor<T, D>::randn(detail::layer_shape("Embedding", {count, size}))) {}

  template <TensorLike I>
  Tensor<T, D> operator()(const I& ids) const {
    return embedding(weight, ids);
  }

  void fields(detail::FieldVisitor auto&& visit) { visit("weight", weight); }
};

}  // namespace slimgrad::nn
