// What a MemoryProfile costs, and how well its peak agrees with the system's.

#include <cstdio>
#include <filesystem>
#include <optional>
#include <slimgrad/slimgrad.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "support/measure.hpp"
#include "support/models.hpp"

namespace sg = slimgrad;
using examples::mebibytes;
using Tensor = sg::Tensor<>;

namespace {

/// Steps with and without a profile take turns, so that both meet the same noise.
template <std::invocable Step>
void compare_times(const char* name, int pairs, int steps, Step step) {
  std::vector<double> seconds[2];
  std::vector<double> added;
  for (int pair = 0; pair < pairs; ++pair) {
    for (const int recording : {pair % 2, 1 - pair % 2}) {
      std::optional<sg::MemoryProfile<>> profile;
      if (recording == 1) profile.emplace();
      seconds[recording].push_back(examples::seconds_of([&] {
                                     for (int i = 0; i < steps; ++i) step();
                                   }) /
                                   steps);
    }
    added.push_back(seconds[1].back() - seconds[0].back());
  }
  const double plain = examples::median(seconds[0]);
  std::printf("%s: a step takes %.1f us, and recording adds %.1f us (%.2f%%)\n", name, 1e6 * plain,
              1e6 * examples::median(added), 100 * examples::median(added) / plain);
}

void wide(int pairs) {
  examples::Wide<> model(1 << 19);
  const Tensor x = Tensor::randn({128, 256});
  const Tensor y = Tensor::rand({128, 1});
  const auto step = [&] {
    sg::backward(sg::bce_with_logits(model(x), y), sg::save::Recompute{}, sg::update::InBackward{sg::Sgd{.lr = 1e-5}});
  };
  {
    const double before = mebibytes(sg::system_bytes());
    const sg::MemoryProfile<> profile;
    step();
    const double growth = examples::peak_resident_mib() - before;
    std::printf("wide: the profile's peak is %.1f MiB, which is %.1f%% of the resident set's growth\n",
                mebibytes(profile.peak_bytes()), 100 * mebibytes(profile.peak_bytes()) / growth);
  }
  if (pairs > 0) compare_times("wide", pairs, 1, step);
}

void tiny(int pairs) {
  const sg::nn::Linear<> model(4, 1);
  const Tensor x = Tensor::rand({10, 4});
  const Tensor y = Tensor::rand({10, 1});
  const auto step = [&] {
    sg::backward(sg::mse(model(x), y), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 0.01, .momentum = 0.9}});
  };
  const double before = mebibytes(sg::system_bytes());
  sg::MemoryProfile<> profile(model);
  for (int i = 0; i < 1'000'000; ++i) step();
  std::printf("tiny: recording a million steps takes %.1f MiB", mebibytes(sg::system_bytes()) - before);
  const std::filesystem::path page = std::filesystem::temp_directory_path() / "slimgrad-long-run.html";
  profile.write_html(page);
  std::printf(", and their page, %s, has %.2f MiB\n", page.c_str(), mebibytes(std::filesystem::file_size(page)));
  profile.stop();
  compare_times("tiny", pairs, 5000, step);
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Measures what a MemoryProfile costs, and compares its peak with the resident set.",
                       {{"--pairs", "41", "timed pairs of steps; 0 only compares the peaks"}},
                       [](const examples::Options& options) {
                         const int pairs = options.number("--pairs", 0);
                         wide(pairs);
                         sg::trim();
                         if (pairs > 0) tiny(pairs);
                       });
}
