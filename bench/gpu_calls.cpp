// Counts what one training step asks of an H100. It needs no GPU: the simulator checks each call, and runs none.

#include <cstdio>
#include <utility>

#include "gpu_workloads.hpp"
#include "simulator/simulator.hpp"
#include "support/command_line.hpp"

namespace {

namespace sg = slimgrad;

void count_calls(const examples::Options& options) {
  constexpr std::size_t memory = std::size_t{80} << 30;
  simulator::settings = {.processors = 132, .capacity = memory, .device_room = memory, .runs_work = false};
  if (options.choice("--cudnn", {"yes", "no"}) == 1) sg::detail::cuda::cudnn().planner = nullptr;
  for (const auto& [label, name] : {std::pair("gpt2", "gpt2_16x1024"), std::pair("gpt2_short", "gpt2_64x128"),
                                    std::pair("llama1b", "llama1b"), std::pair("resnet18", "resnet18_128")}) {
    const auto step = bench::gpu_step<sg::Cuda>(name, sg::save::Keep{});
    step();  // It makes the weights and the optimizer's state.
    const simulator::Scope scope;
    step();
    const simulator::Counts& counts = simulator::counts;
    std::printf(
        "{\"workload\": \"%s\", \"calls\": %d, \"float_products\": %d, \"kernels\": %d, \"cublas\": %d, \"cudnn\": %d, "
        "\"peak_mib\": %zu}\n",
        label, counts.launches + counts.products + counts.cudnn_graphs, counts.float_products, counts.launches,
        counts.products, counts.cudnn_graphs, counts.peak_device_bytes >> 20);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Counts the kernels and library calls of one training step on a GPU, without one.",
                       {{"--cudnn", "yes", "whether the program links slimgrad::cudnn: yes or no"}}, count_calls);
}
