// Times steps of a Llama whose weights are in memory, quantised, lazy or offloaded. bench/weights.sh runs the cases.

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/command_line.hpp"
#include "support/llama_config.hpp"
#include "support/measure.hpp"

namespace sg = slimgrad;

namespace {

using Model = examples::Llama<sg::bfloat16>;
using Tokens = sg::Tensor<std::int64_t>;

examples::LlamaConfig config_of(const std::string& model) {
  if (model != "llama-8b") return examples::read_llama_config(examples::ModelFolder(model));
  return {.vocabulary = 128'256, .hidden = 14'336, .key_heads = 8};
}

void empty_page_cache(const std::filesystem::path& path) {
  const auto file = sg::detail::File::for_reading(path);
  if (!file || file.flush()) throw std::runtime_error("cannot open '" + path.string() + "'");
  file.drop_cached(0, 0);
}

/// Returns the file that the weights came from.
std::filesystem::path load(const Model& model, const examples::Options& options) {
  const std::size_t choice = options.choice("--weights", {"resident", "lazy", "q8_0", "q4_0", "offloaded"});
  std::filesystem::path path = std::filesystem::path(options.text("--model")) / "model.safetensors";
  if (options.text("--model") == "llama-8b") {
    path = std::filesystem::path(options.text("--folder")) / "random-llama-8b.gguf";
    if (!std::filesystem::exists(path)) {
      const Model random(model.config);
      sg::quantize(random, sg::Format::Q4_0);
      sg::io::save(random, path);
      sg::trim();
    }
  }
  if (choice == 4) sg::offload(model, options.text("--folder"));
  sg::io::LoadOptions how{.leave = {"lora_?.weight"}, .lazy = choice == 1};
  if (choice == 2 || choice == 3) how.quantize = choice == 2 ? sg::Format::Q8_0 : sg::Format::Q4_0;
  sg::io::load(model, path, how);
  return path;
}

template <sg::SavePolicy Save, sg::UpdatePolicy Update>
void measure(const Model& model, const Save& save, const Update& update, const examples::Options& options) {
  const std::filesystem::path path = load(model, options);
  const auto tokens = options.number<sg::Index>("--tokens", 1);
  const auto loss_of = [&](sg::Index count) {
    const Tokens ids = sg::cast<std::int64_t>(sg::Tensor<>::rand({1, count + 1}) * (model.config.vocabulary - 1));
    return model.loss(Tokens::from(ids.to_vector(), ids.shape()));
  };
  // A short step makes the optimizer's state, which later steps hold throughout.
  sg::backward(loss_of(1), save, update);
  const sg::Plan plan = sg::plan(loss_of(tokens), save, update);
  if (options.is_on("--report")) std::cout << plan;
  std::printf("planned %.1f MiB", examples::mebibytes(plan.peak_bytes));

  const sg::MemoryProfile profile({.max_events = 0});
  std::vector<double> seconds;
  double loss = 0;
  for (int step = options.number("--steps", 0); step > 0; --step) {
    if (options.is_on("--cold")) empty_page_cache(path);
    seconds.push_back(examples::seconds_of([&] { loss = sg::backward(loss_of(tokens), save, update).item(); }));
  }
  if (!seconds.empty()) {
    std::printf(", held %.1f MiB, resident peak %.0f MiB, step %.2f s, last loss %.9g",
                examples::mebibytes(profile.peak_bytes()), examples::peak_resident_mib(), examples::median(seconds),
                loss);
  }
  std::puts("");
}

void report(const examples::Options& options) {
  examples::LlamaConfig config = config_of(options.text("--model"));
  const auto rank = options.number<sg::Index>("--lora", 0);
  if (rank > 0) config.lora = {.rank = rank};
  const Model model(config);
  const auto with_save = [&](const auto& update) {
    const auto budget = options.number<std::size_t>("--budget", 0) << 20;
    if (budget == 0) return measure(model, sg::save::Recompute{}, update, options);
    measure(model, sg::save::Budget{budget, options.text("--folder")}, update, options);
  };
  rank > 0 ? with_save(sg::update::InBackward{sg::AdamW{.lr = 1e-4}})
           : with_save(sg::update::InBackward{sg::AdamW8bit{.lr = 1e-5}});
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(
      argc, argv, "Times steps of a Llama in bfloat16 on random tokens, and gives their memory.",
      {{"--model", "", "a folder with config.json and model.safetensors, or llama-8b for random Q4_0 weights"},
       {"--weights", "resident", "resident, lazy, q8_0, q4_0 or offloaded"},
       {"--lora", "8", "the rank, with AdamW, or 0 to train every weight with AdamW8bit"},
       {"--tokens", "512", "in the one sequence"},
       {"--steps", "3", "that are timed"},
       {"--budget", "0", "in MiB, with the disk, or 0 for Recompute"},
       {"--folder", "/var/tmp", "for working files and the random weights"},
       {"--cold", "no", "yes empties the page cache of the weights' file before each step"},
       {"--report", "no", "yes prints the plan"}},
      report);
}
