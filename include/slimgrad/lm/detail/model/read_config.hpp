#pragma once

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/model/families.hpp"

namespace slimgrad::lm::detail {

inline const Family& family_of(const Settings& settings) {
  std::vector<std::string> names;
  for (const Family& family : families) {
    if (family.name == settings.text("model_type")) return family;
    names.push_back(family.name);
  }
  settings.refuse_value("model_type", "one of " + listed(names));
}

/// The part of Gemma 3's config.json that is about text, or all of any other.
inline Json text_config_of(const Json& whole, const std::string& file) {
  const Settings settings(whole, file);
  if (settings.text("model_type") != "gemma3") return whole;
  Json text = settings.child("text_config").json();
  text["model_type"] = "gemma3_text";
  for (const char* key : {"eos_token_id", "dtype", "torch_dtype", "quantization_config"}) {
    if (settings.has(key)) text[key] = settings[key];
  }
  return text;
}

inline Activation read_activation(const Settings& settings, const std::string& family) {
  const bool is_gemma = family.starts_with("gemma");
  const char* const key = family == "gpt2" ? "activation_function" : is_gemma ? "hidden_activation" : "hidden_act";
  const std::string name = settings.text(key, is_gemma || family == "gpt2" ? "gelu_new" : "silu");
  if (name == "silu" || name == "swish") return Activation::Silu;
  if (name == "gelu" || name == "gelu_python") return Activation::Gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast" || name == "gelu_python_tanh" ||
      name == "gelu_accurate")
    return Activation::GeluTanh;
  if (name != "relu") settings.refuse_value(key, "silu, swish, relu or a form of gelu");
  return Activation::Relu;
}

/// A setting that would change the maths, and that is not understood, is refused.
inline Config read_config(const Json& given, const std::string& file) {
  const Family& family = family_of({given, file});
  Json json{{"vocab_size", 32'000}, {"max_position_embeddings", 2048}};
  json.update(Json::parse(family.defaults));
  for (const bool is_given : {false, true}) {
    if (is_given) json.update(given);
    for (const auto& [own, usual] : {std::pair("n_embd", "hidden_size"),
                                     {"n_layer", "num_hidden_layers"},
                                     {"n_head", "num_attention_heads"},
                                     {"n_positions", "max_position_embeddings"},
                                     {"n_inner", "intermediate_size"},
                                     {"layer_norm_epsilon", "rms_norm_eps"},
                                     {"attn_pdrop", "attention_dropout"}}) {
      if (family.name == "gpt2" && json.contains(own) && !given.contains(usual)) json[usual] = Json(json[own]);
    }
  }
  const Settings settings(json, file);
  if (settings.has("quantization_config"))
    settings.refuse("has a quantization_config. Such weights cannot be read; use the original model, or a GGUF file");
  for (const char* key : {"use_bidirectional_attention", "add_cross_attention", "is_encoder_decoder"}) {
    if (settings.flag(key)) settings.refuse_value(key, "false");
  }
  if (!settings.flag("is_causal", true)) settings.refuse_value("is_causal", "true");
  if (!settings["per_layer_config"].empty()) settings.refuse_value("per_layer_config", "empty");

  Config config;
  config.family = family.name;
  config.is_gpt2 = family.name == "gpt2";
  config.vocabulary = settings.count("vocab_size", 1, -1, 1 << 22);
  config.context = settings.count("max_position_embeddings", 2);
  config.width = settings.count("hidden_size", 1, -1, 1 << 17);
  config.hidden = settings.count("intermediate_size", 1, config.is_gpt2 ? 4 * config.width : -1, 1 << 20);
  config.heads = settings.count("num_attention_heads", 1, -1, 1024);
  config.key_heads = settings.count("num_key_value_heads", 1, config.heads, 1024);
  if (config.heads % config.key_heads != 0)
    settings.refuse_value("num_key_value_heads", "a divisor of num_attention_heads");
  config.head_size = settings.count("head_dim", 1, config.width / config.heads, 4096);
  if (config.head_size == 0) settings.refuse_value("num_attention_heads", "at most hidden_size");
  config.layers.assign(settings.count("num_hidden_layers", 1, -1, 1024),
                       {.scale = 1 / std::sqrt(static_cast<double>(config.head_size))});
  config.eps = settings.number("rms_norm_eps", 1e-6);
  config.activation = read_activation(settings, family.name);
  config.tied = settings.flag("tie_word_embeddings");
  config.attention_dropout = settings.number("attention_dropout");
  if (settings.has("pad_token_id") &&
      (given.contains("pad_token_id") || settings.count("pad_token_id", 0) < config.vocabulary))
    config.padding =
        (settings.count("pad_token_id", -config.vocabulary, -1, config.vocabulary - 1) + config.vocabulary) %
        config.vocabulary;
  family.differences(settings, config);
  if (config.is_gpt2) return config;
  const bool has_two_ropes = family.name == "gemma3_text";
  config.windowed_rope = config.rope = read_rope(settings, has_two_ropes ? "full_attention" : "", config);
  if (has_two_ropes) config.windowed_rope = read_rope(settings, "sliding_attention", config);
  return config;
}

}  // namespace slimgrad::lm::detail
