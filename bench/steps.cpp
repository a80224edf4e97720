// Times one workload, and prints the same JSON line as pytorch_steps.py.

#include <optional>
#include <slimgrad/slimgrad.hpp>
#include <string>
#include <utility>

#include "support/command_line.hpp"
#include "support/device_option.hpp"
#include "workloads.hpp"

namespace sg = slimgrad;

namespace {

/// The two probes of the machine's limits: a product of two matrices of 2,048 x 2,048, and scaling 256 MiB into
/// another buffer.
template <sg::Device D>
double probe(bool multiplies, int steps) {
  const auto x = sg::Tensor<float, D>::rand({multiplies ? 2048 : 32'768, 2048});
  return bench::time_steps<D>(steps, [&] { sg::compute(multiplies ? sg::matmul(x, x) : sg::Tensor<float, D>(x * 2)); });
}

template <sg::Device D>
double measure(const examples::Options& options) {
  const std::string& name = options.text("--workload");
  const int steps = options.number("--steps", 1);
  const auto scale = options.number<sg::Index>("--scale", 1);
  if (name == "product" || name == "copy") return probe<D>(name == "product", steps);
  const std::size_t save = options.choice("--save", {"keep", "recompute", "offload", "budget"});
  const auto time = [&]<sg::SavePolicy Save>(Save policy) {
    return bench::Workloads<D, Save>(steps, scale, std::move(policy)).time(name);
  };
  if (save == 0) return time(sg::save::Keep{});
  if (save == 1) return time(sg::save::Recompute{});
  if (save == 2) return time(sg::save::Offload{});
  return time(sg::save::Budget{options.number<sg::Index>("--budget", 0) << 20});
}

void report(const examples::Options& options) {
  examples::on_device(options, [&]<sg::Device D>(D) {
    std::optional<sg::MemoryProfile<D>> profile;
    if (std::same_as<D, sg::Cuda>) profile.emplace();
    const double seconds = measure<D>(options);
    bench::print_run(options.text("--workload"), options.text("--save"), seconds,
                     profile ? examples::mebibytes(profile->peak_bytes()) : examples::peak_resident_mib());
  });
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv,
                       "Times one training step, and reports the peak resident set, or the peak of GPU tensors.",
                       {{"--workload", "wide", std::string(bench::workload_names) + "; or the probes product and copy"},
                        {"--save", "keep", "keep, recompute, offload or budget"},
                        {"--budget", "1024", "the MiB of --save budget"},
                        {"--steps", "5", "timed steps"},
                        {"--scale", "1", "times the usual size"},
                        examples::device_option()},
                       report);
}
