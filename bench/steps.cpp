// Times one workload of pytorch_steps.py in slimgrad, and prints the same JSON line.

#include <cstdint>
#include <cstdio>
#include <slimgrad/slimgrad.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/command_line.hpp"
#include "support/measure.hpp"
#include "support/models.hpp"

namespace sg = slimgrad;
using Tensor = sg::Tensor<>;

namespace {

/// The median of `steps` timed steps, after two that warm up.
template <std::invocable Step>
double time_steps(int steps, Step step) {
  step();
  step();
  std::vector<double> seconds(steps);
  for (double& each : seconds) each = examples::seconds_of(step);
  return examples::median(seconds);
}

template <sg::SavePolicy Save>
double wide(int steps, Save save) {
  examples::Wide<> model(1 << 19);
  const Tensor x = Tensor::randn({128, 256});
  const Tensor y = sg::to<sg::Cpu>(Tensor::rand({128, 1}) < 0.5);
  return time_steps(
      steps, [&] { sg::backward(sg::bce_with_logits(model(x), y), save, sg::update::InBackward{sg::Sgd{.lr = 0.1}}); });
}

template <sg::SavePolicy Save>
double swish(int steps, Save save) {
  sg::Parameter<> x(Tensor::randn({1 << 26}));
  return time_steps(steps, [&] {
    x.clear_grad();
    sg::backward(sg::sum(x * sg::sigmoid(x)), save);
  });
}

template <sg::SavePolicy Save>
double tiny(int steps, Save save) {
  const sg::nn::Linear<> model(4, 1);
  const Tensor x = Tensor::rand({10, 4});
  const Tensor y = Tensor::rand({10, 1});
  const sg::Sgd sgd{.lr = 0.01, .momentum = 0.9};
  return time_steps(steps, [&] { sg::backward(sg::mse(model(x), y), save, sg::update::InBackward{sgd}); });
}

/// GPT-2's head on 2,048 tokens. Its input wants a gradient, as in a whole model.
template <sg::SavePolicy Save>
double head(int steps, Save save) {
  constexpr sg::Index vocabulary = 50'257;
  const sg::nn::Linear<> model(768, vocabulary, {.bias = false});
  const sg::Parameter<> hidden(Tensor::randn({2048, 768}));
  const auto labels = sg::to<sg::Cpu>(sg::cast<std::int64_t>(Tensor::rand({2048}) * vocabulary));
  return time_steps(steps, [&] {
    sg::backward(sg::cross_entropy(model(hidden), labels), save, sg::update::InBackward{sg::Sgd{.lr = 0.1}});
  });
}

template <sg::SavePolicy Save>
double measure(const std::string& workload, int steps, Save save) {
  if (workload == "wide") return wide(steps, save);
  if (workload == "swish") return swish(steps, save);
  if (workload == "head") return head(steps, save);
  if (workload == "tiny") return tiny(steps, save);
  throw std::invalid_argument("--workload is '" + workload + "' but must be wide, head, swish or tiny");
}

void report(const examples::Options& options) {
  const std::string& workload = options.text("--workload");
  const std::string& save = options.text("--save");
  const int steps = options.number("--steps", 1);
  if (save != "keep" && save != "recompute") throw std::invalid_argument("--save must be keep or recompute");
  const double seconds =
      save == "keep" ? measure(workload, steps, sg::save::Keep{}) : measure(workload, steps, sg::save::Recompute{});
  std::printf("{\"workload\": \"%s\", \"mode\": \"%s\", \"step_seconds\": %.9f, \"peak_mib\": %.1f}\n",
              workload.c_str(), save.c_str(), seconds, examples::peak_resident_mib());
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Times one training step, and reports the peak resident set of the whole process.",
                       {{"--workload", "wide", "wide, head, swish or tiny"},
                        {"--save", "keep", "keep or recompute"},
                        {"--steps", "5", "timed steps"}},
                       report);
}
