#pragma once

#include <string>

#include "support/llama.hpp"
#include "support/model_folder.hpp"

namespace examples {

inline LlamaConfig read_llama_config(const ModelFolder& folder) {
  folder.require<std::string>("model_type", "llama");
  folder.require<std::string>("hidden_act", "silu");
  for (const char* key : {"rope_scaling/type", "rope_scaling/rope_type", "rope_parameters/rope_type"}) {
    folder.require<std::string>(key, "default");
  }
  LlamaConfig config;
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
  return config;
}

}  // namespace examples
