#pragma once

// Random data and weights for the workloads.

#include <cstdint>
#include <slimgrad/slimgrad.hpp>

#include "support/gpt2.hpp"

namespace bench {

namespace sg = slimgrad;

template <sg::Device D>
sg::Tensor<std::int64_t, D> random_ids(const sg::Shape& shape, sg::Index count) {
  return sg::to<D>(sg::cast<std::int64_t>(sg::Tensor<float, D>::rand(shape) * count));
}

template <sg::Real T, sg::Device D>
examples::Gpt2<T, D> fresh_gpt2() {
  examples::Gpt2<T, D> model;
  for (auto* table : {&model.words.weight, &model.places.weight})
    table->assign(sg::Tensor<T, D>::randn(table->shape()) * 0.02);
  sg::trim<D>();
  return model;
}

}  // namespace bench
