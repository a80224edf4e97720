#pragma once

// LoRA on the decoder's projections, and PEFT's folders.

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/model/decoder.hpp"
#include "slimgrad/lm/detail/model/source.hpp"

namespace slimgrad::lm {

struct LoraOptions {
  Index rank = 8;
  double alpha = 16;  ///< The adapters' output is scaled by alpha / rank.
  double dropout = 0;
  /// Layers, by their names in transformers or the last parts of those, such as "q_proj". The default is every
  /// projection of the blocks, or with experts those of attention.
  std::vector<std::string> targets{};
};

namespace detail {

/// Which projections have adapters.
struct Adapters {
  std::map<std::string, nn::LoraOptions> layers;
  std::set<std::string> whole;  // Parameters that the adapter's folder has in full.
  Json json;                    // adapter_config.json

  explicit operator bool() const { return !layers.empty(); }
};

inline std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

/// `projections` are the names of all that the decoder has.
inline Adapters new_adapters(const LoraOptions& options, const std::vector<std::string>& projections,
                             const Source& source) {
  if (options.alpha == 0 || options.dropout == 1)
    fail<ValueError>("adapters with an alpha of 0 or a dropout of 1 would learn nothing");
  const Names names = transformers_names(source.config);
  std::set<std::string> targets(options.targets.begin(), options.targets.end());
  std::set<std::string> known;
  for (const std::string& name : projections) {
    known.insert(last_part(name));
    const bool is_usual =
        name.starts_with(names.layers) && (source.config.experts == 0 || name.find("self_attn") != std::string::npos);
    if (options.targets.empty() && is_usual) targets.insert(last_part(name));
  }
  Adapters adapters;
  for (const std::string& target : targets) {
    bool is_found = false;
    for (const std::string& name : projections) {
      if (!("." + name).ends_with("." + target)) continue;
      adapters.layers[name] = {options.rank, options.alpha, options.dropout};
      is_found = true;
    }
    if (!is_found)
      fail<ValueError>("the LoRA target '", target, "' is none of this model's layers, which are ",
                       listed({known.begin(), known.end()}));
  }
  adapters.json = {{"peft_type", "LORA"},
                   {"task_type", "CAUSAL_LM"},
                   {"base_model_name_or_path", source.name},
                   {"r", options.rank},
                   {"lora_alpha", options.alpha},
                   {"lora_dropout", options.dropout},
                   {"target_modules", targets},
                   {"bias", "none"},
                   {"fan_in_fan_out", source.config.is_gpt2}};
  return adapters;
}

/// PEFT keeps an embedding's adapters transposed, and each under the other's letter.
inline std::vector<std::pair<std::string, std::string>> embedding_adapter_names(const Config& config) {
  const std::string token_embedding = transformers_names(config).token_embedding;
  return {{token_embedding + ".lora_embedding_A", token_embedding + ".lora_B.weight"},
          {token_embedding + ".lora_embedding_B", token_embedding + ".lora_A.weight"}};
}

/// Gemma 3's adapters may also be on its vision tower, which text never reaches.
inline bool is_for_images(const std::string& name) {
  return name.find("vision_tower.") != std::string::npos || name.find("multi_modal_projector.") != std::string::npos;
}

/// What a tensor of an adapter's file is called in the decoder.
inline std::string decoder_name(std::string name, const Config& config) {
  for (const char* extra : {"base_model.model.", "language_model.", "base_layer."}) name = replaced(name, extra, "", 1);
  for (const auto& [stored, own] : embedding_adapter_names(config)) name = name == stored ? own : name;
  return name;
}

/// The file's tensors say which layers have adapters and of what rank, so every way to choose those works.
inline Adapters stored_adapters(const Source& source) {
  Adapters adapters;
  adapters.json = read_json(source.adapter / "adapter_config.json");
  const Settings settings(adapters.json, source.adapter / "adapter_config.json");
  if (settings.text("peft_type", "LORA") != "LORA") settings.refuse_value("peft_type", "LORA");
  for (const auto& [key, value] : adapters.json.items()) {
    const bool changes_maths = (key.starts_with("use_") && key != "use_rslora") || key == "lora_bias" ||
                               key == "layer_replication" || key == "alora_invocation_tokens" ||
                               key == "arrow_config" || key == "trainable_token_indices" ||
                               key == "ensure_weight_tying";
    if (changes_maths && value != false && !value.empty()) settings.refuse("has " + key + ", which is not supported");
  }
  const std::string start = settings["init_lora_weights"].is_string() ? settings.text("init_lora_weights") : "gaussian";
  if (start != "gaussian" && start != "eva" && start != "orthogonal")
    settings.refuse_value("init_lora_weights", "one that leaves the base's weights as they are");
  if (!exists_at(source.adapter / "adapter_model.safetensors"))
    fail<FileError>("'", source.adapter.string(), "' has no adapter_model.safetensors");
  for (const auto& [stored, shape] : io::read_shapes(source.adapter / "adapter_model.safetensors")) {
    const std::string name = decoder_name(stored, source.config);
    if (is_for_images(name)) continue;
    const std::size_t end = name.find(".lora_");
    if (end == std::string::npos) adapters.whole.insert(name);
    if (!name.ends_with(".lora_A.weight") || shape.rank() != 2) continue;
    const bool is_embedding = stored.ends_with("embedding_B");
    if (is_embedding && !settings["alpha_pattern"].empty())
      settings.refuse("has an alpha_pattern and an adapter on the embedding, which is not supported");
    adapters.layers[name.substr(0, end)] = {shape[is_embedding ? 1 : 0], settings.number("lora_alpha", 8),
                                            settings.number("lora_dropout")};
  }
  if (!adapters) settings.refuse("is beside a file with no LoRA adapters");
  return adapters;
}

/// Reorders rows that are [heads, 2, pairs] to [heads, pairs, 2] if it `interleaves`, or else back.
template <Real T, Device D>
Tensor<T, D> reordered_pairs(const Parameter<T, D>& rows, const Config& config, bool interleaves) {
  const Index heads = rows.shape()[0] / config.head_size;
  const Index pairs = config.head_size / 2;
  return reshape(transpose(reshape(rows, {heads, interleaves ? 2 : pairs, interleaves ? pairs : 2, -1}), 1, 2),
                 rows.shape());
}

inline bool is_rotated(const std::string& name) {
  return name.find("q_proj") != std::string::npos || name.find("k_proj") != std::string::npos;
}

/// A module of any parameters under any names.
struct Parts {
  std::vector<NamedParameter> all;

  void fields(Visitor auto&& visit) {
    for (auto& [name, parameter] : all) visit(name, parameter);
  }
};

template <Real T, Device D>
void load_adapters(Decoder<T, D>& decoder, const Adapters& adapters, const Source& source) {
  const Path file = source.adapter / "adapter_model.safetensors";
  io::LoadOptions options{.ignore = {"vision_tower.*", "multi_modal_projector.*"}, .leave = {"*"}};
  for (const auto& [stored, shape] : io::read_shapes(file)) {
    const std::string name = decoder_name(stored, decoder.config);
    options.rename.emplace_back(stored, name);
    if (stored.find("lora_embedding_") != std::string::npos) options.transpose.push_back(name);
  }
  for (const std::string& name : io::load(decoder, file, options).left) {
    if (name.find(".lora_") != std::string::npos) fail<FileError>("'", file.string(), "' lacks '", name, "'");
  }
  if (!decoder.config.rope.interleaved) return;
  decoder.for_each_projection([&](const std::string& name, Projection<T, D>& projection) {
    if (!is_rotated(name)) return;
    if (projection.adapted) projection.adapted->b.assign(reordered_pairs(projection.adapted->b, decoder.config, true));
    if (adapters.whole.contains(name + ".weight") || adapters.whole.contains(name + ".bias"))
      fail<FileError>("'", file.string(), "' replaces parameters of '", name, "', so its base cannot be a GGUF file");
  });
}

}  // namespace detail
}  // namespace slimgrad::lm
