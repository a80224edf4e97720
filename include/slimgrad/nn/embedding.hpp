#pragma once

#include "slimgrad/nn/initialize.hpp"
#include "slimgrad/ops/gather.hpp"

namespace slimgrad::nn {

/// A lookup table of `count` vectors, like torch.nn.Embedding. The weight starts as standard normal, with zeros in the
/// row of `padding_idx`.
/// ids: [...] -> [..., size]
template <Real T = float, Device D = Cpu>
struct Embedding {
  Parameter<T, D> weight;  ///< [count, size]

  EmbeddingOptions options;

  [[gnu::cold]] Embedding(Index count, Index size, const EmbeddingOptions& settings = {}) : options(settings) {
    const Shape shape = detail::layer_shape("Embedding", {count, size});
    const std::optional<Index> padding = detail::checked_padding("Embedding", count, options);
    detail::LazyInitializer initializer = detail::normal_initializer<T, D>();
    if (padding) initializer.zeros = {*padding * size, (*padding + 1) * size};
    weight =
        detail::Access::make<Tensor<T, D>>(detail::make_edge<detail::Leaf>(detail::type_of<T>, shape, initializer));
  }

  template <TensorLike I>
  Tensor<T, D> operator()(const I& ids) const {
    return embedding(weight, ids, options);
  }

  void fields(detail::FieldVisitor auto&& visit) { visit("weight", weight); }
};

}  // namespace slimgrad::nn
