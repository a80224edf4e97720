// Times a step that reads and updates some random rows of a large table. pytorch_sparse.py is its peer.

#include <cstdint>
#include <cstdio>
#include <random>
#include <slimgrad/slimgrad.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "timing.hpp"

namespace sg = slimgrad;

namespace {

template <sg::Rule Rule>
void time_rule(const examples::Options& options, const Rule& rule) {
  const auto rows = options.number<sg::Index>("--rows", 1);
  const sg::nn::Embedding<> table(rows, 64, {.sparse = options.is_on("--sparse")});
  if (!options.text("--offload").empty()) sg::offload(table, options.text("--offload"));
  std::mt19937_64 random(0);
  std::vector<std::int64_t> ids(1024);
  const double seconds = bench::time_steps<sg::Cpu>(options.number("--steps", 1), [&] {
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % rows);
    const sg::Tensor<> picked = table(sg::Tensor<std::int64_t>::borrow(ids.data(), {ids.size()}));
    sg::backward(sg::mean(picked * picked), sg::save::Keep{}, sg::update::InBackward{rule});
  });
  std::printf("%s %.3f ms, peak %.0f MiB\n", std::string(Rule::name).c_str(), seconds * 1e3,
              examples::peak_resident_mib());
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Times the update of 1,024 rows of a table with 64 columns.",
                       {{"--rows", "2000000", "of the table"},
                        {"--steps", "200", "to take the median of"},
                        {"--sparse", "yes", "or no"},
                        {"--offload", "", "a folder for the table and its state"}},
                       [](const examples::Options& options) {
                         time_rule(options, sg::Sgd{.lr = 0.1});
                         time_rule(options, sg::Adam{});
                       });
}
