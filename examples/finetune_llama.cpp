// Fine-tunes a Llama-style model on your own text: all of it, for transformers, or a LoRA adapter, for PEFT.
// scripts/finetune_llama.sh fetches the model, turns the text into tokens, and runs this.

#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>

#include "support/finetune_program.hpp"
#include "support/llama.hpp"

namespace sg = slimgrad;

namespace {

/// Llama as transformers stores it, and its adapters as PEFT does.
struct LlamaFiles {
  template <sg::Real T, sg::Device D>
  using Model = examples::Llama<T, D>;

  static examples::LlamaConfig configure(const examples::ModelFolder& folder, const examples::Options& options) {
    folder.require<std::string>("model_type", "llama");
    folder.require<std::string>("hidden_act", "silu");
    for (const char* key : {"rope_scaling/type", "rope_scaling/rope_type", "rope_parameters/rope_type"}) {
      folder.require<std::string>(key, "default");
    }
    examples::LlamaConfig config;
    config.vocabulary = folder.setting("vocab_size", config.vocabulary);
    config.positions = folder.setting("max_position_embeddings", config.positions);
    config.width = folder.setting("hidden_size", config.width);
    config.hidden = folder.setting("intermediate_size", config.hidden);
    config.layers = folder.setting("num_hidden_layers", config.layers);
    config.heads = folder.setting("num_attention_heads", config.heads);
    if (config.heads < 1) folder.refuse("needs num_attention_heads of at least 1");
    config.key_heads = folder.setting("num_key_value_heads", config.heads);
    config.head_size = folder.setting("head_dim", config.width / config.heads);
    config.eps = folder.setting("rms_norm_eps", config.eps);
    config.theta = folder.setting("rope_parameters/rope_theta", folder.setting("rope_theta", config.theta));
    config.attention_bias = folder.setting("attention_bias", config.attention_bias);
    config.mlp_bias = folder.setting("mlp_bias", config.mlp_bias);
    config.tied = folder.setting("tie_word_embeddings", config.tied);
    config.dropout = options.number("--dropout", 0.0);
    const auto rank = options.number<sg::Index>("--lora", 0);
    if (rank > 0) config.lora = {.rank = rank, .alpha = options.number("--lora-alpha", 0.0)};
    if (options.is_on("--merge") && rank == 0) throw std::invalid_argument("--merge yes needs --lora");
    return config;
  }

  template <sg::Real T, sg::Device D>
  static void load(const Model<T, D>& model, const examples::ModelFolder& original) {
    sg::io::load(model, original.path, {.ignore = {"rotary_emb.inv_freq"}, .leave = {"lora_?.weight"}});
  }

  template <sg::Real T, sg::Device D>
  static void save(Model<T, D>& model, const examples::ModelFolder& original, const examples::Options& options) {
    const examples::Path out = options.text("--out");
    if (!model.config.lora || options.is_on("--merge")) {
      model.merge();
      sg::io::save(model, out / "model.safetensors");
      return original.complete<T>(out);
    }
    sg::io::save(model, out / "adapter_model.safetensors",
                 {.rename = {{"", "base_model.model."}}, .only = {"lora_?.weight"}});
    examples::write_json(
        out / "adapter_config.json",
        {{"peft_type", "LORA"},
         {"task_type", "CAUSAL_LM"},
         {"base_model_name_or_path", std::filesystem::absolute(original.path).string()},
         {"r", model.config.lora->rank},
         {"lora_alpha", model.alpha()},
         {"target_modules", {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}}});
  }
};

}  // namespace

int main(int argc, char** argv) try {
  return examples::finetune_main<LlamaFiles>(
      argc, argv, "Fine-tunes a Llama-style model. Ctrl-C saves a checkpoint.",
      {{"--dropout", "0", "the probability, for attention weights"},
       {"--lora", "0", "the rank of adapters on every projection, or 0 to train all the weights"},
       {"--lora-alpha", "16", "the adapters count this over their rank"},
       {"--merge", "no", "yes exports the model with its adapters added in, rather than the adapters"}});
} catch (...) {
  return 1;
}
