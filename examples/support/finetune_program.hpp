#pragma once

// What the fine-tuning programs do around the training loop. `Files` has a `Model<T, D>`, and functions to `configure`
// it from a folder, `load` it and `save` it.

#include <algorithm>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "support/device_option.hpp"
#include "support/finetune.hpp"
#include "support/finetune_options.hpp"
#include "support/model_folder.hpp"
#include "support/sampling.hpp"

namespace examples {

template <class Files>
concept ModelFiles = sg::Module<typename Files::template Model<float, sg::Cpu>>;

/// Writes what is asked for of the first held-out sequence, for a comparison with another library.
template <sg::Device D, sg::Module Model>
void save_probes(Model& model, const Corpus& corpus, const Options& options) {
  sg::set_training(model, false);
  if (const std::string& path = options.text("--logits"); !path.empty()) {
    const sg::Parameter logits(model.head(model(sg::slice(corpus.held_out<D>(0), 1, 0, -1))));
    sg::io::save(logits, path, {.rename = {{"", "logits"}}});
  }
  if (const std::string& path = options.text("--gradients"); !path.empty()) {
    sg::backward(model.loss(corpus.held_out<D>(0)));
    sg::io::save_checkpoint(model, path);
    sg::clear_grad(model);
  }
}

/// False if it was interrupted.
template <ModelFiles Files, sg::Real T, sg::Device D>
bool finetune(const Options& options, const std::vector<Option>& own) {
  const Ranks<D> ranks;
  const Path out = options.text("--out");
  if (options.text("--model").empty() || options.text("--tokens").empty()) {
    throw std::invalid_argument("--model and --tokens are needed; this program's script in scripts/ provides both");
  }
  const ModelFolder original(options.text("--model"));
  const auto config = Files::configure(original, options);
  const auto context = options.number<sg::Index>("--context", 1);
  const auto sample = options.number<sg::Index>("--sample", 0);
  const auto seed = options.number<std::uint64_t>("--seed", 0);
  if (context > config.positions)
    throw std::invalid_argument("--context may be at most the model's " + std::to_string(config.positions));
  if (std::filesystem::exists(out) && std::filesystem::equivalent(out, original.path)) {
    throw std::invalid_argument("--out is the model's own folder, whose weights the export would replace");
  }
  const Corpus corpus(options.text("--tokens"), context, config.vocabulary);
  std::printf("%" PRId64 " sequences of %" PRId64 " tokens to train on, and %" PRId64 " held out\n",
              corpus.training_windows(), context, corpus.held_out_windows());

  // The weights take no memory until they are loaded, so they never exist twice.
  sg::seed(seed);
  typename Files::template Model<T, D> model(config);
  if (const std::string& folder = options.text("--offload"); !folder.empty()) sg::offload(model, folder);
  Settings settings{{"the model", original.config.dump()}};
  for (const Option& option : own) {
    if (option.name != "--merge" && option.name != "--base")
      settings[option.name] = nlohmann::json(options.number(option.name, 0.0)).dump();
  }
  Finetuning<T, D, decltype(model)> training(model, settings, corpus, ranks, options);
  // A checkpoint only refers to frozen weights, and the base may have moved since.
  const auto is_frozen = [](const sg::ParameterHandle& parameter) { return !parameter.trainable(); };
  if (!options.is_on("--resume") || std::ranges::any_of(sg::parameters(model), is_frozen))
    Files::load(model, original, options);
  if (!training.run()) {
    std::puts("Interrupted. The same command with --resume yes goes on from here.");
    return false;
  }

  if (ranks.rank > 0) return true;
  sg::clear_state(model);
  save_probes<D>(model, corpus, options);
  Files::save(model, original, options);
  std::printf("exported to %s\n", out.c_str());

  if (sample > 0) print_sample<D>(model, options.text("--tokens"), sample, context, seed);
  return true;
}

/// `own` are the options that only this kind of model has.
template <ModelFiles Files>
int finetune_main(int argc, char** argv, std::string_view summary, const std::vector<Option>& own) {
  std::vector<Option> known{
      {"--model", "", "a folder with config.json and safetensors weights"},
      {"--tokens", "", "the file that prepare_text.py wrote"},
      {"--type", "float", "of the weights and activations: float or bfloat16"},
      {"--offload", "", "a folder on whose disk the weights and the optimizer's state are to live"}};
  for (const std::vector<Option>& more : {own, finetune_options()}) known.insert(known.end(), more.begin(), more.end());
  known.insert(known.end(), {{"--sample", "40", "tokens to generate at the end"},
                             {"--logits", "", "a file for the final logits of the first held-out sequence"},
                             {"--gradients", "", "a file for a checkpoint with that sequence's gradients"},
                             device_option()});
  bool finished = true;
  const int status = run(argc, argv, summary, known, [&](const Options& options) {
    on_device(options, [&]<sg::Device D>(D) {
      finished = options.choice("--type", {"float", "bfloat16"}) == 0 ? finetune<Files, float, D>(options, own)
                                                                      : finetune<Files, sg::bfloat16, D>(options, own);
    });
  });
  return finished ? status : 130;
}

}  // namespace examples
