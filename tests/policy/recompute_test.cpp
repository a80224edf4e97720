#include "support/lstm.hpp"
#include "support/resnet.hpp"
#include "support/support.hpp"

namespace {

/// Recompute's peak over Keep's.
double recomputed_share(const Tensor& loss) {
  const sg::update::InBackward update{sg::AdamW{}};
  return static_cast<double>(sg::plan(loss, sg::save::Recompute{}, update).peak_bytes) /
         static_cast<double>(sg::plan(loss, sg::save::Keep{}, update).peak_bytes);
}

}  // namespace

TEST_CASE("Recompute holds no more than Keep for one LoRA layer or an LSTM") {
  const sg::nn::Lora layer(Linear<>(1024, 192));
  CHECK(recomputed_share(sg::sum(layer(sg::tanh(Tensor::randn({4096, 1024}))) * Tensor::randn({4096, 192}))) <= 1);
  CHECK(recomputed_share(sg::mean(examples::Lstm<float, Device>(32, 128)(Tensor::randn({100, 16, 32})))) <= 1);
}

TEST_CASE("Recompute saves on ResNet-18, whose peak is inside its first layer") {
  const examples::ResNet18<float, Device> model;
  CHECK(recomputed_share(sg::cross_entropy(model(Tensor::randn({32, 224, 224, 3})), Labels::zeros({32}))) < 0.8);
}

TEST_CASE("Recompute saves on a loss at every layer, wherever the program builds those losses") {
  const Linear<> layer(128, 128);
  const Linear<> head(128, 10);
  const auto loss = [&](bool late, Index rows, int depth) {
    sg::seed(0);
    std::vector<Tensor> waiting;
    Tensor h = Tensor::randn({rows, 128});
    Tensor total = scalar(0);
    for (int i = 1; i <= depth; ++i) {
      waiting.push_back(h = sg::tanh(layer(h)));
      if (late && i < depth) continue;
      for (const Tensor& each : std::exchange(waiting, {}))
        total += sg::cross_entropy(head(each), Labels::zeros({rows}));
    }
    return total;
  };
  CHECK(recomputed_share(loss(false, 4096, 64)) < 0.4);
  CHECK(sg::plan(loss(true, 4096, 64), sg::save::Recompute{}).peak_bytes <
        1.1 * sg::plan(loss(false, 4096, 64), sg::save::Recompute{}).peak_bytes);

  const auto gradient = [&](bool late) {
    sg::clear_grad(layer);
    sg::backward(loss(late, 2, 6), sg::save::Recompute{});
    return values_of(layer.weight.grad());
  };
  CHECK(relative_error(gradient(true), gradient(false)) < 1e-5);
}

TEST_CASE("a policy that is derived from Recompute has the last word") {
  struct KeepsAfterAll : sg::save::Recompute {
    static void place(std::span<sg::save::Value> /*values*/) {}
  };
  const Tensor loss = sg::sum(ResidualNet(8, 16, 32)(Tensor::ones({64, 16})));
  CHECK(sg::plan(loss, KeepsAfterAll{}).peak_bytes == sg::plan(loss, KeepAll{}).peak_bytes);
}
