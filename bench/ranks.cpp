// Times the gpt2 workload on each rank of a job, with the same batch on each. bench/ranks.sh starts it.

#include <cstdio>
#include <slimgrad/mpi.hpp>
#include <slimgrad/slimgrad.hpp>

#include "support/command_line.hpp"
#include "workloads.hpp"

namespace sg = slimgrad;

namespace {

void time_ranks(const examples::Options& options) {
  const sg::MpiCommunicator world;
  sg::set_threads(options.number("--threads", 1));
  const examples::Gpt2<> model = bench::fresh_gpt2<float, sg::Cpu>();
  sg::seed(world.rank());
  const auto tokens = bench::random_ids<sg::Cpu>({options.number("--batch", 1), 513}, 50'256);
  const sg::update::DataParallel update{world, sg::update::InBackward{sg::AdamW{.lr = 1e-4}}};
  const double median = bench::time_steps<sg::Cpu>(options.number("--steps", 1),
                                                   [&] { sg::backward(model.loss(tokens), sg::save::Keep{}, update); });
  if (world.rank() > 0) return;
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
