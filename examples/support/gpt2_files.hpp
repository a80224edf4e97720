#pragma once

// GPT-2 as transformers stores it: a folder with config.json, the weights and the tokenizer's files.

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/gpt2.hpp"

namespace examples {

using Path = std::filesystem::path;

inline nlohmann::json read_json(const Path& path) {
  std::ifstream file(path);
  nlohmann::json json = nlohmann::json::parse(file, nullptr, false);
  if (!json.is_object())
    throw std::runtime_error("'" + path.string() + (file.is_open() ? "' is not a JSON object" : "' cannot be opened"));
  return json;
}

inline Gpt2Config read_gpt2_config(const Path& folder) {
  const Path path = folder / "config.json";
  const nlohmann::json json = read_json(path);
  const auto require = [&](const std::string& key, const nlohmann::json& only) {
    if (json.value(key, only) == only) return;
    throw std::runtime_error("'" + path.string() + "' has " + key + " " + json[key].dump() +
                             " but this program needs " + only.dump());
  };
  require("model_type", "gpt2");
  require("activation_function", "gelu_new");
  require("tie_word_embeddings", true);
  require("scale_attn_weights", true);
  require("scale_attn_by_inverse_layer_idx", false);

  Gpt2Config config;
  config.vocabulary = json.value("vocab_size", config.vocabulary);
  config.positions = json.value("n_positions", config.positions);
  config.width = json.value("n_embd", config.width);
  config.layers = json.value("n_layer", config.layers);
  config.heads = json.value("n_head", config.heads);
  config.eps = json.value("layer_norm_epsilon", config.eps);
  config.hidden =
      json.contains("n_inner") && !json["n_inner"].is_null() ? json["n_inner"].get<sg::Index>() : 4 * config.width;
  return config;
}

/// These are stored as [inputs, outputs]. Some are square, so no check of shapes could tell.
inline std::vector<std::string> gpt2_transposed() { return {"c_attn.weight", "c_proj.weight", "c_fc.weight"}; }

template <sg::Real T, sg::Device D>
void load_gpt2(const Gpt2<T, D>& model, const Path& folder) {
  sg::io::load(
      model, folder,
      {.rename = {{"transformer.", ""}}, .transpose = gpt2_transposed(), .ignore = {"attn.bias", "attn.masked_bias"}});
}

/// A folder that transformers loads, with the configuration and tokenizer of `original`.
template <sg::Real T, sg::Device D>
void export_gpt2(const Gpt2<T, D>& model, const Path& original, const Path& folder) {
  sg::io::save(model, folder / "model.safetensors", {.rename = {{"", "transformer."}}, .transpose = gpt2_transposed()});
  nlohmann::json config = read_json(original / "config.json");
  config["dtype"] = config["torch_dtype"] = "float32";
  if (!(std::ofstream(folder / "config.json") << config.dump(2) << '\n' << std::flush)) {
    throw std::runtime_error("cannot write '" + (folder / "config.json").string() + "'");
  }
  for (const char* name : {"generation_config.json", "tokenizer.json", "tokenizer_config.json",
                           "special_tokens_map.json", "vocab.json", "merges.txt"}) {
    if (!std::filesystem::exists(original / name)) continue;
    std::filesystem::remove(folder / name);  // It may be read-only, like the one that it was copied from.
    std::filesystem::copy_file(original / name, folder / name);
  }
}

}  // namespace examples
