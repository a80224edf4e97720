// Trains one wide model under each pair of policies. The model code and the losses stay the same; memory does not.

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <slimgrad/slimgrad.hpp>
#include <string>
#include <vector>

#include "support/command_line.hpp"
#include "support/device_option.hpp"
#include "support/measure.hpp"
#include "support/models.hpp"

namespace sg = slimgrad;
using examples::mebibytes;

namespace {

constexpr sg::Index batch = 128;

template <sg::Real T, sg::Device D, sg::SavePolicy Save, sg::UpdatePolicy Update>
sg::MemoryProfile<D> train(const char* name, Save save, Update update, const sg::Sgd& sgd, sg::Index width, int steps) {
  sg::trim<D>();
  examples::restart_peak_resident();
  sg::seed(0);
  examples::Wide<T, D> model(width);
  // Two classes, on either side of a random plane.
  const auto x = sg::Tensor<T, D>::randn({batch, model.features});
  const auto y = sg::to<D>(sg::matmul(x, sg::Tensor<T, D>::randn({model.features, 1})) > 0);
  // Weights take memory at their first use. Using them now keeps that out of the first step.
  sg::compute(model.up.weight, model.up.bias, model.norm.weight, model.norm.bias, model.norm.running_mean,
              model.norm.running_var, model.down.weight, model.down.bias);
  const std::size_t after_data = sg::live_bytes<D>();

  sg::MemoryProfile<D> profile(model, {.title = name});
  std::size_t after_backward = 0;
  std::vector<double> losses;
  std::vector<double> seconds;
  seconds.reserve(steps);
  for (int step = 0; step < steps; ++step) {
    seconds.push_back(examples::seconds_of([&] {
      losses.push_back(sg::backward(sg::bce_with_logits(model(x), y), save, update).item());
      after_backward = sg::live_bytes<D>();
      sg::step(model, sgd);  // InBackward leaves it nothing to do.
      sg::synchronize<D>();
    }));
  }
  profile.stop();
  std::printf("%-22s %7.0f %8.0f %9.0f %7.0f %7.0f %9.0f %8.2f s   %.3f -> %.3f\n", name, mebibytes(after_data),
              mebibytes(profile.bytes_after_forward()), mebibytes(after_backward), mebibytes(sg::live_bytes<D>()),
              mebibytes(profile.peak_bytes()), examples::peak_resident_mib(), examples::median(seconds), losses.front(),
              losses.back());
  std::fflush(stdout);
  return profile;
}

template <sg::Real T, sg::Device D>
void compare(const examples::Options& options) {
  const auto width = options.number<sg::Index>("--width", 1);
  const int steps = options.number("--steps", 1);
  // Every hidden feature moves the output, so the rate has to shrink as the layer widens.
  const sg::Sgd sgd{.lr = std::min(0.1, 25.0 / static_cast<double>(width))};

  std::printf("Linear(256, %lld), Swish, BatchNorm, Linear; batch %lld; %d steps of SGD\n\n",
              static_cast<long long>(width), static_cast<long long>(batch), steps);
  std::printf("%-22s %s\n", "", "--------- MiB live after --------- ---- peak MiB ---");
  std::printf("%-22s %7s %8s %9s %7s %7s %9s %10s   %s\n", "policies", "data", "forward", "backward", "step", "live",
              "process", "step time", "loss");
  std::vector<sg::MemoryProfile<D>> profiles;
  profiles.push_back(train<T, D>("Keep, Accumulate", sg::save::Keep{}, sg::update::Accumulate{}, sgd, width, steps));
  profiles.push_back(train<T, D>("Keep, InBackward", sg::save::Keep{}, sg::update::InBackward{sgd}, sgd, width, steps));
  if constexpr (std::same_as<D, sg::Cuda>) {
    profiles.push_back(
        train<T, D>("Offload, InBackward", sg::save::Offload{}, sg::update::InBackward{sgd}, sgd, width, steps));
  }
  profiles.push_back(
      train<T, D>("Recompute, Accumulate", sg::save::Recompute{}, sg::update::Accumulate{}, sgd, width, steps));
  profiles.push_back(
      train<T, D>("Recompute, InBackward", sg::save::Recompute{}, sg::update::InBackward{sgd}, sgd, width, steps));

  // A plan allocates nothing, not even the weights.
  examples::Wide<T, D> model(width);
  const auto loss =
      sg::bce_with_logits(model(sg::Tensor<T, D>::zeros({batch, model.features})), sg::Tensor<T, D>::zeros({batch, 1}));
  std::cout << "\nThe plan for the last pair\n\n" << sg::plan(loss, sg::save::Recompute{}, sg::update::InBackward{sgd});
  std::cout << "\nIts profile\n\n" << profiles.back();

  if (const std::string& stem = options.text("--profile"); !stem.empty()) {
    sg::write_html(stem + ".html", profiles);
    sg::write_svg(stem + ".svg", profiles);
    profiles.back().write_trace(stem + ".json");
    std::cout << "\nOpen " << stem << ".html in a browser. Beside it are its picture, and a trace for Perfetto.\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Trains a wide model under each pair of policies, and shows where the memory goes.",
                       {{"--width", "524288", "hidden features"},
                        {"--steps", "5", "steps for each pair"},
                        {"--profile", "", "writes this path plus .html, .svg and .json"},
                        examples::device_option()},
                       [](const examples::Options& options) {
                         examples::on_device(options, [&]<sg::Device D>(D) { compare<float, D>(options); });
                       });
}
