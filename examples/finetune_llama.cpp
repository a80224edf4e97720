// Fine-tunes a Llama-style model on your own text: all of it, for transformers, or a LoRA adapter, for PEFT.
// scripts/finetune_llama.sh fetches the model, turns the text into tokens, and runs this.

#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>

#include "support/finetune_program.hpp"
#include "support/llama_config.hpp"

namespace sg = slimgrad;

namespace {

/// Llama as transformers stores it, and its adapters as PEFT does.
struct LlamaFiles {
  template <sg::Real T, sg::Device D>
  using Model = examples::Llama<T, D>;

  static examples::LlamaConfig configure(const examples::ModelFolder& folder, const examples::Options& options) {
    examples::LlamaConfig config = examples::read_llama_config(folder);
    config.dropout = options.number("--dropout", 0.0);
    const auto rank = options.number<sg::Index>("--lora", 0);
    if (rank > 0) config.lora = {.rank = rank, .alpha = options.number("--lora-alpha", 0.0)};
    if (options.is_on("--merge") && rank == 0) throw std::invalid_argument("--merge yes needs --lora");
    return config;
  }

  template <sg::Real T, sg::Device D>
  static void load(const Model<T, D>& model, const examples::ModelFolder& original, const examples::Options& options) {
    const std::size_t choice = options.choice("--base", {"dense", "lazy", "q8_0", "q4_0"});
    if (choice > 0 && !model.config.lora)
      throw std::invalid_argument("--base " + options.text("--base") +
                                  " needs --lora; to train all the weights, see --offload");
    sg::io::LoadOptions how{.ignore = {"rotary_emb.inv_freq"}, .leave = {"lora_?.weight"}, .lazy = choice == 1};
    if (choice > 1) how.quantize = choice == 2 ? sg::Format::Q8_0 : sg::Format::Q4_0;
    sg::io::load(model, original.path, how);
  }

  template <sg::Real T, sg::Device D>
  static void save(Model<T, D>& model, const examples::ModelFolder& original, const examples::Options& options) {
    const examples::Path out = options.text("--out");
    if (!model.config.lora || options.is_on("--merge")) {
      model.merge();
      sg::io::save(model, out / "model.safetensors");
      // transformers would apply an adapter beside the merged weights a second time. The checkpoint still has it.
      for (const char* name : {"adapter_config.json", "adapter_model.safetensors"}) std::filesystem::remove(out / name);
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
       {"--base", "dense", "the frozen weights under adapters: dense, lazy (left in their file), q8_0 or q4_0"},
       {"--merge", "no", "yes exports the model with its adapters added in, rather than the adapters"}});
} catch (...) {
  return 1;
}
