// Times the gpt2 workload on each rank of a job, with the same batch on each. bench/ranks.sh starts it.

#include <cstdint>
#include <cstdio>
#include <slimgrad/mpi.hpp>
#include <slimgrad/slimgrad.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "support/gpt2.hpp"
#include "support/measure.hpp"

namespace sg = slimgrad;

namespace {

void time_ranks(const examples::Options& options) {
  const sg::MpiCommunicator world;
  sg::set_threads(options.number("--threads", 1));
  examples::Gpt2<> model;
  for (auto* table : {&model.words.weight, &model.places.weight})
    table->assign(sg::Tensor<>::randn(table->shape()) * 0.02);
  sg::trim();
  sg::seed(world.rank());
  const auto tokens =
      sg::to<sg::Cpu>(sg::cast<std::int64_t>(sg::Tensor<>::rand({options.number("--batch", 1), 513}) * 50'256));
  const sg::update::DataParallel update{world, sg::update::InBackward{sg::AdamW{.lr = 1e-4}}};
  const auto step = [&] { sg::backward(model.loss(tokens), sg::save::Keep{}, update); };
  step();
  std::vector<double> seconds(options.number("--steps", 1));
  for (double& each : seconds) each = examples::seconds_of(step);
  if (world.rank() > 0) return;
  const double median = examples::median(seconds);
  std::printf("| %d | %.2f | %.0f | %.0f | %.0f |\n", world.size(), median,
              options.number("--batch", 1) * 512 * world.size() / median,
              examples::mebibytes(sg::live_bytes(sg::Category::OptimizerState)), examples::peak_resident_mib());
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(
      argc, argv,
      "Prints the ranks, the seconds of a step, all ranks' tokens/s, and rank 0's MiB of state and at its peak.",
      {{"--steps", "3", "timed steps"}, {"--batch", "4", "sequences on each rank"}, {"--threads", "1", "of each rank"}},
      time_ranks);
}
