// With update::InBackward there is no step() and no zero_grad(): each parameter is updated the moment its gradient is
// complete, and the gradient is freed at once.

#include <cstdio>
#include <slimgrad/slimgrad.hpp>

#include "support/command_line.hpp"
#include "support/device_option.hpp"

namespace sg = slimgrad;

namespace {

template <sg::Real T, sg::Device D>
void train() {
  const sg::nn::Linear<T, D> model(4, 1);
  const auto x = sg::Tensor<T, D>::rand({10, 4});
  const auto y = sg::Tensor<T, D>::rand({10, 1});
  const sg::Sgd sgd{.lr = 0.01, .momentum = 0.9};

  std::printf("step     loss   live bytes   gradients   optimizer state\n");
  for (int step = 1; step <= 11; ++step) {
    const double loss = sg::backward(sg::mse(model(x), y), sg::save::Keep{}, sg::update::InBackward{sgd}).item();
    std::printf("%4d %8.5f %12zu %11zu %17zu\n", step, loss, sg::live_bytes<D>(),
                sg::live_bytes<D>(sg::Category::Gradient), sg::live_bytes<D>(sg::Category::OptimizerState));
  }
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Trains Linear(4, 1) for 11 steps with the optimizer inside backward.",
                       {examples::device_option()}, [](const examples::Options& options) {
                         examples::on_device(options, []<sg::Device D>(D) {
                           train<float, D>();
                           std::printf("live bytes at the end: %zu\n", sg::live_bytes<D>());
                         });
                       });
}
