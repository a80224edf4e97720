// Single layers: attention's variants, losses over a large head, and a mixture of experts. pytorch_experts.py has the
// last one's peer.

#include <cstdio>
#include <functional>
#include <slimgrad/slimgrad.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "support/measure.hpp"

namespace sg = slimgrad;

namespace {

using Tensor = sg::Tensor<>;
using Ids = sg::Tensor<std::int64_t>;

/// Prints the median step, and the planned bytes beyond the weights and the inputs, which the first step has made.
template <sg::SavePolicy Save, sg::UpdatePolicy Update, std::invocable MakeLoss>
void print_row(const char* name, int steps, const Save& save, const Update& update, MakeLoss loss) {
  std::vector<double> seconds;
  for (int step = 0; step <= steps; ++step) {
    const double taken = examples::seconds_of([&] { sg::backward(loss(), save, update); });
    if (step > 0) seconds.push_back(taken);
  }
  std::printf("| %s | %.3f | %.1f |\n", name, examples::median(seconds),
              examples::mebibytes(sg::plan(loss(), save, update).peak_bytes - sg::live_bytes()));
}

const sg::update::InBackward<sg::Sgd> descend{sg::Sgd{.lr = 1e-6}};

void attention(int steps) {
  const sg::Index time = 8192;
  const sg::Parameter<> qkv(Tensor::randn({1, time, 24, 64}));
  const auto row = [&](const char* name, const sg::AttentionInputs<>& inputs, const sg::AttentionOptions& options) {
    print_row(name, steps, sg::save::Keep{}, descend, [&] {
      const std::vector heads = sg::split(qkv, 2, {8, 8, 8});
      return sg::mean(sg::attention(heads[0], heads[1], heads[2], inputs, options));
    });
  };
  row("Causal", {}, {.causal = true});
  row("Causal, a window of 512", {}, {.causal = true, .window = 512});
  row("Causal, 16 segments", {.segments = sg::cast<std::int64_t>(sg::unsqueeze(Tensor::arange(time) / 512 + 1, 0))},
      {.causal = true});
  row("Causal, a soft cap", {}, {.causal = true, .softcap = 50});
  row("Causal, sinks", {.sinks = Tensor::zeros({8})}, {.causal = true});
  row("Causal, a bias of time x time", {.bias = Tensor::randn({time, time})}, {.causal = true});
}

void losses(int steps) {
  const sg::nn::Linear<> head(896, 151'936, {.bias = false});
  const sg::nn::Linear<> teacher(896, 151'936, {.bias = false});
  const sg::Parameter<> x(Tensor::randn({2, 1024, 896}));
  const Ids labels = sg::cast<std::int64_t>(Tensor::rand({2, 1024}) * 151'936);
  const Ids few = sg::where(Tensor::rand({2, 1024}) < 0.25, labels, -100);
  sg::compute(labels, few);
  const auto row = [&](const char* name, const std::function<Tensor(const Tensor&)>& loss) {
    print_row(name, steps, sg::save::Recompute{}, descend, [&] { return loss(head(x)); });
  };
  row("Cross-entropy", [&](const Tensor& z) { return sg::cross_entropy(z, labels); });
  row("The same, with three labels in four ignored at random",
      [&](const Tensor& z) { return sg::cross_entropy(z, few); });
  row("The same, on sliced logits",
      [&](const Tensor& z) { return sg::cross_entropy(sg::slice(z, 1, 0, -1), sg::slice(labels, 1, 1, 1024)); });
  row("KL from a second head", [&](const Tensor& z) { return sg::kl_div(z, sg::detach(teacher(x))); });
  row("PPO with entropy", [&](const Tensor& z) {
    const Tensor ratio = sg::exp(sg::gather(sg::log_softmax(z), -1, sg::unsqueeze(labels, -1)) + 12);
    return -sg::mean(sg::minimum(ratio, sg::clamp(ratio, 0.8, 1.2))) - 0.01 * sg::mean(sg::entropy(z));
  });
}

/// Mixtral's block, with 8 experts of which 2 are chosen.
template <sg::Real T>
void experts(const char* name, int steps, sg::Index tokens, sg::Index width, sg::Index hidden) {
  using Values = sg::Tensor<T>;
  const sg::Parameter<T> x(Values::randn({tokens, width}));
  const sg::Parameter<T> router(Values::randn({8, width}) * 0.02);
  const sg::Parameter<T> gate_up(Values::randn({8, 2 * hidden, width}) * 0.02);
  const sg::Parameter<T> down(Values::randn({8, width, hidden}) * 0.02);
  print_row(name, steps, sg::save::Keep{}, descend, [&] {
    const auto [scores, ids] = sg::topk(sg::linear(x, router), 2);
    const std::vector halves = sg::split(sg::expert_linear(sg::unsqueeze(x, 1), gate_up, ids), -1, {hidden, hidden});
    const Values y = sg::sum(
        sg::expert_linear(sg::swish(halves[0]) * halves[1], down, ids) * sg::unsqueeze(sg::softmax(scores), -1), 1);
    return sg::mean(y * y);
  });
}

void report(const examples::Options& options) {
  const int steps = options.number("--steps", 1);
  const std::size_t part = options.choice("--part", {"attention", "losses", "experts"});
  std::printf("| Layer | Step (s) | MiB above the weights and inputs |\n|---|---|---|\n");
  if (part == 0) return attention(steps);
  if (part == 1) return losses(steps);
  experts<float>("2,048 tokens, 1,024 x 3,584, float", steps, 2048, 1024, 3584);
  experts<sg::bfloat16>("2,048 tokens, 1,024 x 3,584, bfloat16", steps, 2048, 1024, 3584);
  experts<float>("512 tokens, 512 x 1,024, float", steps, 512, 512, 1024);
  experts<sg::bfloat16>("512 tokens, 512 x 1,024, bfloat16", steps, 512, 512, 1024);
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(
      argc, argv, "Times training steps of single layers.",
      {{"--part", "attention", "attention, losses or experts"}, {"--steps", "3", "timed steps, after one that is not"}},
      report);
}
