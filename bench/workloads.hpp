#pragma once

// The workloads of pytorch_steps.py in slimgrad.

#include <slimgrad/slimgrad.hpp>
#include <stdexcept>
#include <string>
#include <utility>

#include "fresh.hpp"
#include "gpu_workloads.hpp"
#include "support/convnet.hpp"
#include "support/lstm.hpp"
#include "support/models.hpp"
#include "support/resnet.hpp"
#include "timing.hpp"

namespace bench {

namespace sg = slimgrad;

inline constexpr const char* workload_names =
    "wide, head, gpt2, gpt2_bf16, convnet, resnet18, resnet18_bf16, swish, tiny, batch1, odd, thin or lstm; "
    "on a GPU also gpt2_16x1024, gpt2_64x128, llama1b, llama1b_8bit or resnet18_128";

/// Each gives the seconds of a step. `scale` multiplies the batch or, where that has no meaning, the width or length.
template <sg::Device D, sg::SavePolicy Save>
class Workloads {
 public:
  Workloads(int steps, sg::Index scale, Save save) : steps_(steps), scale_(scale), save_(std::move(save)) {}

  [[nodiscard]] double time(const std::string& name) const {
    if (name == "wide") return wide();
    if (name == "head") return head();
    if (name == "gpt2") return gpt2<float, sg::AdamW>();
    if (name == "gpt2_bf16") return gpt2<sg::bfloat16, sg::AdamW8bit>();
    if (name == "convnet") return classifier<float>(examples::ConvNet<float, D>(), {256 * scale_, 28, 28, 1});
    if (name == "resnet18") return resnet18<float>();
    if (name == "resnet18_bf16") return resnet18<sg::bfloat16>();
    if (name == "swish") return swish();
    if (name == "tiny") return tiny();
    if (name == "batch1") return regression(Mlp(4, 768, 3072), {scale_, 768}, 768);
    if (name == "odd") return regression(Mlp(4, 333, 1001), {37 * scale_, 333}, 333);
    if (name == "thin") return regression(Mlp(2, 3, 7), {500'000 * scale_, 3}, 3);
    if (name == "lstm") return regression(examples::Lstm<float, D>(32, 128), {1000 * scale_, 16, 32}, 128);
    if constexpr (std::same_as<D, sg::Cuda>) {
      if (const auto step = gpu_step<D>(name, save_)) return time_steps<D>(steps_, step);
    }
    throw std::invalid_argument("--workload is '" + name + "' but must be " + workload_names);
  }

 private:
  using Tensor = sg::Tensor<float, D>;
  using Mlp = examples::ResidualMlp<float, D>;

  template <sg::Rule Rule, std::invocable Loss>
  [[nodiscard]] double train(const Rule& rule, Loss loss) const {
    return time_steps<D>(steps_, [&] { sg::backward(loss(), save_, sg::update::InBackward{rule}); });
  }

  [[nodiscard]] double wide() const {
    examples::Wide<float, D> model(scale_ << 19);
    const Tensor x = Tensor::randn({128, 256});
    const Tensor y = sg::to<D>(Tensor::rand({128, 1}) < 0.5);
    return train(sg::Sgd{.lr = 0.1}, [&] { return sg::bce_with_logits(model(x), y); });
  }

  [[nodiscard]] double swish() const {
    sg::Parameter<float, D> x(Tensor::randn({scale_ << 26}));
    return time_steps<D>(steps_, [&] {
      x.clear_grad();
      sg::backward(sg::sum(x * sg::sigmoid(x)), save_);
    });
  }

  [[nodiscard]] double tiny() const {
    const sg::nn::Linear<float, D> model(4, 1);
    const Tensor x = Tensor::rand({10 * scale_, 4});
    const Tensor y = Tensor::rand({10 * scale_, 1});
    return train(sg::Sgd{.lr = 0.01, .momentum = 0.9}, [&] { return sg::mse(model(x), y); });
  }

  /// GPT-2's head. Its input wants a gradient, as in a whole model.
  [[nodiscard]] double head() const {
    const sg::nn::Linear<float, D> model(768, 50'257, {.bias = false});
    const sg::Parameter<float, D> hidden(Tensor::randn({2048 * scale_, 768}));
    const auto labels = random_ids<D>({2048 * scale_}, 50'257);
    return train(sg::Sgd{.lr = 0.1}, [&] { return sg::cross_entropy(model(hidden), labels); });
  }

  template <sg::Real T, sg::Rule Rule>
  [[nodiscard]] double gpt2() const {
    const examples::Gpt2<T, D> model = fresh_gpt2<T, D>();
    const auto tokens = random_ids<D>({4 * scale_, 513}, 50'256);
    return train(Rule{.lr = 1e-4}, [&] { return model.loss(tokens); });
  }

  template <sg::Real T>
  [[nodiscard]] double resnet18() const {
    return classifier<T>(examples::ResNet18<T, D>(), {32 * scale_, 224, 224, 3});
  }

  template <sg::Real T, sg::Module Model>
  [[nodiscard]] double classifier(const Model& model, const sg::Shape& shape) const {
    const auto images = sg::Tensor<T, D>::randn(shape);
    const auto labels = random_ids<D>({shape[0]}, 10);
    return train(sg::AdamW{}, [&] { return sg::cross_entropy(model(images), labels); });
  }

  template <sg::Module Model>
  [[nodiscard]] double regression(const Model& model, sg::Shape shape, sg::Index outputs) const {
    const Tensor x = Tensor::randn(shape);
    shape[-1] = outputs;
    const Tensor y = Tensor::randn(shape);
    return train(sg::AdamW{.lr = 1e-5}, [&] { return sg::mse(model(x), y); });
  }

  int steps_;
  sg::Index scale_;
  Save save_;
};

}  // namespace bench
