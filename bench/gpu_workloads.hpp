#pragma once

// The workloads that are sized for a GPU, all in bfloat16 with AdamW. A name that ends in _8bit has AdamW8bit.

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "fresh.hpp"
#include "support/llama.hpp"
#include "support/resnet.hpp"

namespace bench {

/// One training step, which owns its model and data. It is empty for any other name.
template <sg::Device D, sg::Rule Rule = sg::AdamW, sg::SavePolicy Save>
std::function<void()> gpu_step(const std::string& name, const Save& save) {
  if (name.ends_with("_8bit")) return gpu_step<D, sg::AdamW8bit>(name.substr(0, name.rfind('_')), save);
  using T = sg::bfloat16;
  const auto step = [=](auto model, auto loss) {
    return [=, shared = std::make_shared<decltype(model)>(std::move(model))] {
      sg::backward(loss(*shared), save, sg::update::InBackward{Rule{.lr = 1e-4}});
    };
  };
  const auto decoder = [&](auto model, sg::Index batch, sg::Index length) {
    return step(std::move(model),
                [tokens = random_ids<D>({batch, length + 1}, 50'256)](const auto& own) { return own.loss(tokens); });
  };
  if (name == "gpt2_16x1024") return decoder(fresh_gpt2<T, D>(), 16, 1024);
  if (name == "gpt2_64x128") return decoder(fresh_gpt2<T, D>(), 64, 128);
  if (name == "llama1b") {
    examples::Llama<T, D> model({.vocabulary = 128'256,
                                 .width = 2048,
                                 .hidden = 8192,
                                 .layers = 16,
                                 .key_heads = 8,
                                 .head_size = 64,
                                 .tied = true});
    model.words.weight.assign(sg::Tensor<T, D>::randn(model.words.weight.shape()) * 0.02);
    return decoder(std::move(model), 4, 2048);
  }
  if (name != "resnet18_128") return {};
  return step(examples::ResNet18<T, D>(),
              [images = sg::Tensor<T, D>::randn({128, 224, 224, 3}),
               labels = random_ids<D>({128}, 10)](const auto& own) { return sg::cross_entropy(own(images), labels); });
}

}  // namespace bench
