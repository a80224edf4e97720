// How the time of a step grows with the size of its graph, and what the graph itself takes.

#include <cstdio>
#include <functional>
#include <memory>
#include <slimgrad/slimgrad.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "support/measure.hpp"
#include "support/models.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace sg = slimgrad;

namespace {

using Tensor = sg::Tensor<>;
using Step = std::function<double()>;  // It returns its seconds.
const sg::update::InBackward descent{sg::Sgd{}};

Step concat_of(int count) {
  return [count] {
    const sg::Parameter<> w(Tensor::ones({4}));
    return examples::seconds_of([&] {
      std::vector<Tensor> parts(count);
      for (Tensor& part : parts) part = sg::tanh(w);
      sg::backward(sg::mean(sg::concat(parts, 0)));
    });
  };
}

struct Recurrent {
  sg::nn::Linear<> from_input{8, 16};
  sg::nn::Linear<> from_state{16, 16};
  Tensor inputs;

  explicit Recurrent(int steps) : inputs(Tensor::randn({steps, 4, 8})) {}

  [[nodiscard]] Tensor loss() const {
    std::vector<Tensor> states;
    states.reserve(inputs.shape()[0]);
    Tensor state = Tensor::zeros({1, 4, 16});
    for (sg::Index t = 0; t < inputs.shape()[0]; ++t) {
      states.push_back(state = sg::tanh(from_input(sg::slice(inputs, 0, t, t + 1)) + from_state(state)));
    }
    return sg::mean(sg::concat(states, 0));
  }
};

template <sg::SavePolicy Save>
Step recurrent_under(int steps) {
  const auto model = std::make_shared<Recurrent>(steps);
  return [model] { return examples::seconds_of([&] { sg::backward(model->loss(), Save{}, descent); }); };
}

/// The budget is halfway from the smallest to Keep's peak.
Step recurrent_in_budget(int steps) {
  const auto model = std::make_shared<Recurrent>(steps);
  sg::backward(model->loss(), sg::save::Keep{}, descent);
  std::size_t growth = sg::plan(model->loss(), sg::save::Keep{}, descent).peak_bytes;
  try {
    sg::plan(model->loss(), sg::save::Budget{0}, descent);
  } catch (const sg::OutOfMemory& error) {
    growth = (growth + error.smallest_budget.value_or(0)) / 2 - sg::live_bytes();
  }
  return [model, growth] {
    const sg::save::Budget budget{sg::live_bytes() + growth};
    return examples::seconds_of([&] { sg::backward(model->loss(), budget, descent); });
  };
}

Step stored_gradients(int count) {
  const auto model = std::make_shared<std::vector<sg::Parameter<>>>();
  for (int i = 0; i < count; ++i) model->emplace_back(Tensor::ones({4}));
  return [model] {
    for (const sg::Parameter<>& w : *model) sg::backward(sg::sum(w));
    return examples::seconds_of([&] { sg::step(*model, sg::AdamW{}); });
  };
}

/// The two sizes take turns. The first run of each is apart, since it may have to search.
void compare_sizes(const char* name, Step (*make)(int), int size, int rounds) {
  const Step steps[] = {make(size), make(10 * size)};
  const double first[] = {steps[0](), steps[1]()};
  std::vector<double> seconds[2];
  for (int turn = 0; turn < 2 * rounds; ++turn) seconds[turn % 2].push_back(steps[turn % 2]());
  const double small = examples::median(seconds[0]);
  const double large = examples::median(seconds[1]);
  std::printf("| %s | %.3f | %.3f | %.1f | %.3f, %.3f |\n", name, small, large, large / small, first[0], first[1]);
}

/// The C++ heap that a residual block's graph and schedule take.
void measure_graph() {
#ifdef __GLIBC__
  constexpr int blocks = 10'000;
  const auto heap = [] { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  const examples::ResidualMlp<> model(blocks, 4, 8);
  const double before = heap();
  const Tensor loss = sg::mean(model(Tensor::ones({2, 4})));
  const double graph = heap() - before;
  sg::update::Accumulate update;
  const auto step = sg::detail::plan_step<sg::Cpu>({&sg::detail::edge_of(loss), 1},
                                                   sg::detail::borrowed_tag<sg::Cpu>(sg::save::Keep{}),
                                                   sg::detail::erase<sg::Cpu>(update));
  std::printf("\nFor each block the graph takes %.1f KB, and %.1f KB with its schedule.\n", graph / blocks / 1000,
              (heap() - before) / blocks / 1000);
#endif
}

void report(const examples::Options& options) {
  const int size = options.number("--size", 1);
  const int rounds = options.number("--rounds", 1);
  std::printf("| Step | At %d (s) | At %d (s) | Ratio | First runs (s) |\n|---|---|---|---|---|\n", size, 10 * size);
  compare_sizes("A `concat` of that many parts", concat_of, size, rounds);
  compare_sizes("An RNN of that many steps, `Keep`", recurrent_under<sg::save::Keep>, size, rounds);
  compare_sizes("The same, `Recompute`", recurrent_under<sg::save::Recompute>, size, rounds);
  compare_sizes("The same, `Budget`", recurrent_in_budget, size, rounds);
  compare_sizes("`step` over that many stored gradients", stored_gradients, size, rounds);
  measure_graph();
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Times steps of very many small ops, at one size and at ten times that.",
                       {{"--size", "10000", "the smaller size"}, {"--rounds", "5", "timed steps at each size"}},
                       report);
}
