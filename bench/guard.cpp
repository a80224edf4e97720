// What the check for gradients that are not finite costs a step: the library's rules against the same without the
// check.

#include <cstdio>
#include <slimgrad/slimgrad.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "support/measure.hpp"
#include "support/models.hpp"
#include "unchecked_adam.hpp"

namespace sg = slimgrad;

namespace {

/// The two take turns on one model, and each pair gives one ratio.
void compare(const char* name, const examples::ResidualMlp<>& model, const sg::Shape& shape, int pairs) {
  const auto x = sg::Tensor<>::randn(shape);
  const auto y = sg::Tensor<>::randn(shape);
  const auto seconds = [&](const auto& rule) {
    return examples::seconds_of(
        [&] { sg::backward(sg::mse(model(x), y), sg::save::Keep{}, sg::update::InBackward{rule}); });
  };
  const sg::AdamW checked{.lr = 1e-6};
  const bench::UncheckedAdamW unchecked{checked};
  std::vector<double> ratios;
  for (int i = 0; i < pairs; ++i) {
    const double first = i % 2 == 0 ? seconds(checked) : seconds(unchecked);
    const double second = i % 2 == 0 ? seconds(unchecked) : seconds(checked);
    ratios.push_back(i % 2 == 0 ? first / second : second / first);
  }
  std::printf("| %s | %+.1f%% |\n", name, 100 * (examples::median(ratios) - 1));
}

void report(const examples::Options& options) {
  const int pairs = options.number("--pairs", 1);
  std::printf("| Step | Cost of the check |\n|---|---|\n");
  compare("`batch1`", examples::ResidualMlp<>(4, 768, 3072), {1, 768}, pairs);
  compare("`odd`", examples::ResidualMlp<>(4, 333, 1001), {37, 333}, pairs);
  compare("One block of 4 x 8, batch 10", examples::ResidualMlp<>(1, 4, 8), {10, 4}, 100 * pairs);
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Times AdamW steps with and without the check for gradients that are not finite.",
                       {{"--pairs", "300", "timed pairs of steps"}}, report);
}
