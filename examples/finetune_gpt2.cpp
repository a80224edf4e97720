// Fine-tunes published GPT-2 weights on your own text, and exports a folder that transformers loads.
// scripts/finetune_gpt2.sh fetches the model, turns the text into tokens, and runs this.

#include <cstdio>
#include <filesystem>
#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/device_option.hpp"
#include "support/finetune.hpp"
#include "support/gpt2_files.hpp"
#include "support/sampling.hpp"

namespace sg = slimgrad;

namespace {

/// Writes the logits of the first held-out sequence, for a comparison with another library.
template <sg::Device D>
void save_logits(examples::Gpt2<float, D>& model, const examples::Corpus& corpus, const std::string& path) {
  sg::set_training(model, false);
  const sg::Parameter<float, D> logits(model.head(model(sg::slice(corpus.held_out<D>(0), 1, 0, -1))));
  sg::io::save(logits, path, {.rename = {{"", "logits"}}});
}

template <sg::Device D>
bool finetune(const examples::Options& options) {
  const std::filesystem::path original = options.text("--model");
  const std::filesystem::path out = options.text("--out");
  if (original.empty() || options.text("--tokens").empty()) {
    throw std::invalid_argument("--model and --tokens are needed; scripts/finetune_gpt2.sh MODEL TEXT provides both");
  }
  examples::Gpt2Config config = examples::read_gpt2_config(original);
  config.dropout = options.number("--dropout", 0.0);
  const auto context = options.number<sg::Index>("--context", 1);
  const auto sample = options.number<sg::Index>("--sample", 0);
  if (context > config.positions)
    throw std::invalid_argument("--context may be at most the model's " + std::to_string(config.positions));
  if (std::filesystem::exists(out) && std::filesystem::equivalent(out, original)) {
    throw std::invalid_argument("--out is the model's own folder, whose weights the export would replace");
  }
  const examples::Corpus corpus(options.text("--tokens"), context, config.vocabulary);
  std::printf("%ld sequences of %ld tokens to train on, and %ld held out\n", corpus.training_windows(), context,
              corpus.held_out_windows());

  // The weights take no memory until they are loaded, so they never exist twice.
  examples::Gpt2<float, D> model(config);
  examples::Finetuning<D, decltype(model)> training(model, examples::read_json(original / "config.json").dump(), corpus,
                                                    options);
  if (!training.resumes()) examples::load_gpt2(model, original);
  if (!training.run()) {
    std::puts("Interrupted. The same command with --resume yes goes on from here.");
    return false;
  }
  examples::export_gpt2(model, original, out);
  std::printf("exported to %s\n", out.c_str());

  sg::clear_state(model);
  if (!options.text("--logits").empty()) save_logits(model, corpus, options.text("--logits"));
  if (sample > 0) {
    examples::print_sample<D>(model, options.text("--tokens"), sample, context,
                              options.number<std::uint64_t>("--seed", 0));
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<examples::Option> known = examples::finetune_options();
  known.insert(known.begin(), {{"--model", "", "a folder with config.json and safetensors weights"},
                               {"--tokens", "", "the file that prepare_text.py wrote"}});
  known.insert(known.end(), {{"--sample", "40", "tokens to generate at the end"},
                             {"--logits", "", "a file for the final logits of the first held-out sequence"},
                             examples::device_option()});
  bool finished = true;
  const int status = examples::run(
      argc, argv, "Fine-tunes GPT-2. Ctrl-C saves a checkpoint.", known, [&](const examples::Options& options) {
        examples::on_device(options, [&]<sg::Device D>(D) { finished = finetune<D>(options); });
      });
  return finished ? status : 130;
} catch (...) {
  return 1;
}
