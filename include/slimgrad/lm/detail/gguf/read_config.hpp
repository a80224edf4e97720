#pragma once

// A GGUF file's settings, translated to the config.json of the same model.

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/gguf/metadata.hpp"
#include "slimgrad/lm/detail/model/read_config.hpp"

namespace slimgrad::lm::detail {

using Shapes = std::map<std::string, Shape>;

/// The keys that mean the same in both.
inline constexpr std::pair<const char*, const char*> gguf_keys[] = {
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"block_count", "num_hidden_layers"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
    {"attention.sliding_window", "sliding_window"},
    {"rope.freq_base", "rope_theta"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
    {"final_logit_softcapping", "final_logit_softcapping"}};

/// The tensors by which llama.cpp divides RoPE's frequencies.
using RopeFactors = std::map<std::string, std::vector<float>>;
inline constexpr const char* rope_tensors[] = {"rope_freqs.weight", "rope_factors_short.weight",
                                               "rope_factors_long.weight"};

inline Json rope_scaling_of(const Settings& gguf, const RopeFactors& factors) {
  Json scaling;
  if (const std::string type = gguf.text("rope.scaling.type", "linear");
      type != "none" && gguf.number("rope.scaling.factor") > 0)
    scaling = {{"rope_type", type}, {"factor", gguf["rope.scaling.factor"]}};
  for (const auto& [own, usual] : {std::pair("original_context_length", "original_max_position_embeddings"),
                                   {"yarn_beta_fast", "beta_fast"},
                                   {"yarn_beta_slow", "beta_slow"}}) {
    if (scaling.is_object() && gguf.has(text_of("rope.scaling.", own)))
      scaling[usual] = gguf[text_of("rope.scaling.", own)];
  }
  if (factors.empty()) return scaling;
  const auto divisors = [&](int which) {
    return factors.contains(rope_tensors[which]) ? factors.at(rope_tensors[which]) : factors.begin()->second;
  };
  return {{"rope_type", "longrope"},
          {"short_factor", divisors(1)},
          {"long_factor", divisors(2)},
          {"factor", 1.0},
          {"attention_factor", gguf.number("rope.scaling.attn_factor", 1)}};
}

inline Json config_of_gguf(const io::Metadata& metadata, const Shapes& shapes, const RopeFactors& factors,
                           const std::string& file) {
  const Json general = metadata_under(metadata, "general.");
  const std::string architecture = Settings(general, file).text("architecture");
  const Json own = metadata_under(metadata, architecture + ".");
  const Settings gguf(own, file);
  const Family* family = std::ranges::find(families, architecture, &Family::architecture);
  if (family == std::end(families)) gguf.refuse("has the architecture '" + architecture + "', which is not supported");
  if (Settings(general, file).text("type", "model") != "model")
    gguf.refuse("is not a whole model, but of the type " + shown(general["type"]));
  if (architecture == "llama") {  // Three families share it.
    const std::string name = gguf.count("expert_count", 0, 0) > 0   ? "mixtral"
                             : gguf.has("attention.sliding_window") ? "mistral"
                                                                    : "llama";
    family = std::ranges::find(families, name, &Family::name);
  }
  if (!shapes.contains("token_embd.weight") || shapes.at("token_embd.weight").rank() != 2)
    gguf.refuse("has no matrix token_embd.weight");

  Json config{{"model_type", family->name},
              {"vocab_size", shapes.at("token_embd.weight")[0]},
              {"tie_word_embeddings", !shapes.contains("output.weight")},
              {"num_key_value_heads", gguf["attention.head_count"]},
              {"pad_token_id", nullptr}};
  for (const auto& [key, usual] : gguf_keys) {
    if (gguf.has(key)) config[usual] = gguf[key];
  }
  if (config.contains("sliding_window") && config["sliding_window"] == 0) config["sliding_window"] = nullptr;
  const Index head_size =
      gguf.count("attention.key_length", 1, gguf.count("embedding_length") / gguf.count("attention.head_count"));
  if (family->name == "gpt2") {
    config["n_inner"] = gguf["feed_forward_length"];
    return config;
  }
  config["head_dim"] = head_size;
  if (const Index rotated = gguf.count("rope.dimension_count", 1, head_size); rotated != head_size)
    config["partial_rotary_factor"] = (static_cast<double>(rotated) + 1e-6) / static_cast<double>(head_size);
  if (const Json scaling = rope_scaling_of(gguf, factors); !scaling.is_null()) config["rope_scaling"] = scaling;
  if (family->name == "phi3")
    config["original_max_position_embeddings"] =
        gguf.count("rope.scaling.original_context_length", 1, gguf.count("context_length"));
  config["attention_bias"] = shapes.contains("blk.0.attn_output.bias");
  if (family->name == "llama") config["mlp_bias"] = shapes.contains("blk.0.ffn_up.bias");
  if (family->name == "qwen3_moe") config["norm_topk_prob"] = true;
  // llama.cpp knows Gemma's scale by its size: the 27B models have their own.
  if (architecture.starts_with("gemma")) {
    const bool is_largest = gguf.count("block_count") == (architecture == "gemma2" ? 46 : 62);
    config["query_pre_attn_scalar"] =
        is_largest ? gguf.count("embedding_length") / gguf.count("attention.head_count") : head_size;
  }
  return config;
}

/// llama.cpp stores Llama's queries and keys with RoPE's pairs side by side.
inline bool gguf_interleaves(const Config& config) {
  return config.family == "llama" || config.family == "mistral" || config.family == "mixtral";
}

}  // namespace slimgrad::lm::detail
