// Step time against the memory budget for a deep residual MLP.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <slimgrad/slimgrad.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "chart.hpp"
#include "support/command_line.hpp"
#include "support/measure.hpp"
#include "support/models.hpp"

namespace sg = slimgrad;
using examples::mebibytes;

namespace {

class Job {
 public:
  explicit Job(int depth) : model_(depth, 128, 512) {}

  template <sg::SavePolicy Save>
  [[nodiscard]] std::size_t planned(const Save& save) const {
    return sg::plan(loss(), save, update_).peak_bytes;
  }

  template <sg::SavePolicy Save>
  void step(const Save& save) const {
    sg::backward(loss(), save, update_);
  }

  /// Bisects with plans, as a program that cannot read the error's text would.
  [[nodiscard]] std::size_t smallest_budget() const {
    std::size_t fails = 0;
    std::size_t fits = planned(sg::save::Recompute{});
    while (fits - fails > 4096) {
      const std::size_t middle = (fails + fits) / 2;
      try {
        fits = planned(sg::save::Budget{middle});
      } catch (const sg::OutOfMemory&) {
        fails = middle;
      }
    }
    return fits;
  }

 private:
  [[nodiscard]] sg::Tensor<> loss() const { return sg::mse(model_(x_), x_); }

  examples::ResidualMlp<> model_;
  sg::Tensor<> x_ = sg::Tensor<>::randn({2048, 128});
  sg::update::InBackward<sg::Sgd> update_{sg::Sgd{.lr = 1e-4}};
};

struct Run {
  bench::Point point;
  std::function<void()> step;
};

/// The policies take turns, and each counts its fastest step, so that a busy moment does not bend the curve.
bench::Chart measure_steps(int depth, int rounds) {
  const Job job(depth);
  std::vector<Run> runs;
  const auto add = [&](const std::string& name, std::size_t bytes, const auto& save) {
    Run& run = runs.emplace_back();
    run.point = {name, mebibytes(bytes), HUGE_VAL};
    run.step = [&job, save] { job.step(save); };
  };
  const auto smallest = static_cast<double>(job.smallest_budget());
  const auto largest = static_cast<double>(job.planned(sg::save::Budget{1e15}));
  for (int i = 0; i <= 11; ++i) {
    const sg::save::Budget budget{std::ceil(smallest * std::pow(largest / smallest, std::pow(i / 11.0, 1.5)))};
    add("Budget", budget.bytes, budget);
  }
  const sg::save::Disk disk{std::filesystem::temp_directory_path()};
  add("Keep", job.planned(sg::save::Keep{}), sg::save::Keep{});
  add("Recompute", job.planned(sg::save::Recompute{}), sg::save::Recompute{});
  add("Disk", job.planned(disk), disk);
  for (int round = 0; round < rounds; ++round) {
    for (Run& run : runs) {
      run.step();  // Fills the pool.
      run.point.y = std::min(run.point.y, examples::seconds_of(run.step));
    }
  }

  bench::Chart chart{std::to_string(depth) + " residual blocks of 128-512-128, batch 2,048, SGD in backward",
                     "Budget, or the policy's peak (MiB, weights included)",
                     "Step time (s)",
                     {},
                     {}};
  std::printf("| Policy | MiB | Step (s) |\n|---|---|---|\n");
  for (const Run& run : runs) {
    std::printf("| %s | %.1f | %.2f |\n", run.point.label.c_str(), run.point.x, run.point.y);
    (run.point.label == "Budget" ? chart.curve : chart.marks).push_back(run.point);
  }
  return chart;
}

void report(const examples::Options& options) {
  std::ofstream picture(options.text("--picture"));
  if (!picture) throw std::runtime_error("cannot write " + options.text("--picture"));
  measure_steps(options.number("--depth", 1), options.number("--rounds", 1)).write(picture);
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Times a deep residual MLP under a range of memory budgets, and draws the result.",
                       {{"--picture", "budget.svg", "the SVG file to write"},
                        {"--depth", "48", "residual blocks"},
                        {"--rounds", "3", "timed steps for each point"}},
                       report);
}
