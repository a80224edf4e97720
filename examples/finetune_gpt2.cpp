// Fine-tunes published GPT-2 weights on your own text, and exports a folder that transformers loads.
// scripts/finetune_gpt2.sh fetches the model, turns the text into tokens, and runs this.

#include <slimgrad/io.hpp>
#include <string>
#include <vector>

#include "support/finetune_program.hpp"
#include "support/gpt2.hpp"

namespace sg = slimgrad;

namespace {

/// GPT-2 as transformers stores it.
struct Gpt2Files {
  template <sg::Real T, sg::Device D>
  using Model = examples::Gpt2<T, D>;

  /// These are stored as [inputs, outputs]. Some are square, so no check of shapes could tell.
  static std::vector<std::string> transposed() { return {"c_attn.weight", "c_proj.weight", "c_fc.weight"}; }

  static examples::Gpt2Config configure(const examples::ModelFolder& folder, const examples::Options& options) {
    folder.require<std::string>("model_type", "gpt2");
    folder.require<std::string>("activation_function", "gelu_new");
    folder.require("tie_word_embeddings", true);
    folder.require("scale_attn_weights", true);
    folder.require("scale_attn_by_inverse_layer_idx", false);
    examples::Gpt2Config config;
    config.vocabulary = folder.setting("vocab_size", config.vocabulary);
    config.positions = folder.setting("n_positions", config.positions);
    config.width = folder.setting("n_embd", config.width);
    config.hidden = folder.setting("n_inner", 4 * config.width);
    config.layers = folder.setting("n_layer", config.layers);
    config.heads = folder.setting("n_head", config.heads);
    config.eps = folder.setting("layer_norm_epsilon", config.eps);
    config.dropout = options.number("--dropout", 0.0);
    return config;
  }

  template <sg::Real T, sg::Device D>
  static void load(const Model<T, D>& model, const examples::ModelFolder& original,
                   const examples::Options& /*options*/) {
    sg::io::load(
        model, original.path,
        {.rename = {{"transformer.", ""}}, .transpose = transposed(), .ignore = {"attn.bias", "attn.masked_bias"}});
  }

  template <sg::Real T, sg::Device D>
  static void save(const Model<T, D>& model, const examples::ModelFolder& original, const examples::Options& options) {
    const examples::Path out = options.text("--out");
    sg::io::save(model, out / "model.safetensors", {.rename = {{"", "transformer."}}, .transpose = transposed()});
    original.complete<T>(out);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  return examples::finetune_main<Gpt2Files>(argc, argv, "Fine-tunes GPT-2. Ctrl-C saves a checkpoint.",
                                            {{"--dropout", "0.1", "the probability"}});
} catch (...) {
  return 1;
}
