#pragma once

// How each family of models differs from Llama. To add one, add a function and a row.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <string>

#include "slimgrad/lm/detail/model/read_rope.hpp"

namespace slimgrad::lm::detail {

/// Gives the window to the layers that `layer_types` names, or else to those that are `usually` windowed.
template <std::predicate<Index> Usually>
void set_windows(const Settings& settings, Config& config, Index window, Usually usually) {
  const Json& types = settings.list("layer_types");
  const auto is_known = [](const Json& type) { return type == "sliding_attention" || type == "full_attention"; };
  if (!types.is_null() && (types.size() != config.layers.size() || !std::all_of(types.begin(), types.end(), is_known)))
    settings.refuse_value("layer_types", "sliding_attention or full_attention for each layer");
  for (std::size_t i = 0; i < config.layers.size(); ++i)
    config.layers[i].window =
        (types.is_null() ? usually(static_cast<Index>(i)) : types[i] == "sliding_attention") ? window : 0;
}

inline Index window_of(const Settings& settings) {
  return settings.flag("use_sliding_window", true) ? settings.count("sliding_window", 0, 0) : 0;
}

inline void set_experts(const Settings& settings, Config& config) {
  config.experts = settings.count(settings.has("num_local_experts") ? "num_local_experts" : "num_experts", 1, -1, 4096);
  config.chosen_experts = settings.count("num_experts_per_tok", 1, -1, config.experts);
  config.expert_hidden = settings.count("moe_intermediate_size", 1, config.hidden);
  config.shared_hidden = settings.count("shared_expert_intermediate_size", 0, 0);
  config.normalizes_chosen = settings.flag("norm_topk_prob");
  const Json& dense = settings.list("mlp_only_layers");
  for (Index i = 0; i < std::ssize(config.layers); ++i)
    config.layers[i].has_experts = (i + 1) % settings.count("decoder_sparse_step", 1, 1) == 0 &&
                                   std::count(dense.begin(), dense.end(), Json(i)) == 0;
  if (settings.flag("output_router_logits") && settings.number("router_aux_loss_coef", 1) > 0)
    settings.refuse_value("output_router_logits", "false: the loss has no term that balances the experts");
  if (settings.number("router_jitter_noise") > 0) settings.refuse_value("router_jitter_noise", "0");
}

inline void llama(const Settings& settings, Config& config) {
  config.qkv_bias = config.out_bias = settings.flag("attention_bias");
  config.mlp_bias = settings.flag("mlp_bias");
}

inline void mistral(const Settings& settings, Config& config) {
  set_windows(settings, config, settings.count("sliding_window", 0, 0), [](Index) { return true; });
}

inline void mixtral(const Settings& settings, Config& config) {
  mistral(settings, config);
  set_experts(settings, config);
  config.normalizes_chosen = true;
}

inline void qwen2(const Settings& settings, Config& config) {
  config.qkv_bias = true;
  set_windows(settings, config, window_of(settings),
              [&](Index i) { return i >= settings.count("max_window_layers", 0, 28); });
}

inline void qwen2_moe(const Settings& settings, Config& config) {
  config.qkv_bias = settings.flag("qkv_bias", true);
  set_windows(settings, config, window_of(settings),
              [&](Index i) { return i % 2 == 0 && i < settings.count("max_window_layers", 0, 28); });
  set_experts(settings, config);
}

inline void qwen3(const Settings& settings, Config& config) {
  qwen2(settings, config);
  config.qkv_bias = config.out_bias = settings.flag("attention_bias");
  config.normalizes_heads = true;
}

inline void qwen3_moe(const Settings& settings, Config& config) {
  qwen3(settings, config);
  for (LayerConfig& layer : config.layers) layer.window = window_of(settings);
  set_experts(settings, config);
}

inline void gemma2(const Settings& settings, Config& config) {
  config.qkv_bias = config.out_bias = settings.flag("attention_bias");
  config.normalizes_branches = true;
  config.norm_offset = 1;
  config.embedding_scale = std::sqrt(static_cast<double>(config.width));
  config.attention_softcap = settings.number("attn_logit_softcapping");
  config.logit_softcap = settings.number("final_logit_softcapping");
  if (settings.number("query_pre_attn_scalar") == 0) settings.refuse_value("query_pre_attn_scalar", "above 0");
  for (LayerConfig& layer : config.layers) layer.scale = 1 / std::sqrt(settings.number("query_pre_attn_scalar"));
  set_windows(settings, config, window_of(settings), [](Index i) { return i % 2 == 0; });
}

inline void gemma3(const Settings& settings, Config& config) {
  gemma2(settings, config);
  config.normalizes_heads = true;
  config.attention_softcap = 0;  // transformers does not apply it.
  set_windows(settings, config, window_of(settings),
              [&](Index i) { return (i + 1) % settings.count("sliding_window_pattern", 1, 6) != 0; });
}

inline void phi3(const Settings& settings, Config& config) {
  mistral(settings, config);
  config.fuses_qkv = config.fuses_gate = true;
  config.branch_dropout = settings.number("resid_pdrop");
}

inline void gpt2(const Settings& settings, Config& config) {
  config.fuses_qkv = config.qkv_bias = config.out_bias = config.mlp_bias = true;
  config.branch_dropout = settings.number("resid_pdrop");
  config.embedding_dropout = settings.number("embd_pdrop");
  config.padding.reset();
  for (std::size_t i = 0; i < config.layers.size(); ++i) {
    if (!settings.flag("scale_attn_weights", true)) config.layers[i].scale = 1;
    if (settings.flag("scale_attn_by_inverse_layer_idx")) config.layers[i].scale /= static_cast<double>(i + 1);
  }
}

struct Family {
  std::string name;          // `model_type`
  std::string model_class;   // In transformers.
  std::string architecture;  // In GGUF.
  void (*differences)(const Settings&, Config&);
  const char* defaults;  // Those of transformers, for keys that a published config.json may leave out.
};

inline const Family families[] = {
    {"llama", "LlamaForCausalLM", "llama", llama, "{}"},
    {"mistral", "MistralForCausalLM", "llama", mistral,
     R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})"},
    {"mixtral", "MixtralForCausalLM", "llama", mixtral,
     R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
         "num_experts": 8, "num_experts_per_tok": 2})"},
    {"qwen2", "Qwen2ForCausalLM", "qwen2", qwen2,
     R"({"max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096})"},
    {"qwen2_moe", "Qwen2MoeForCausalLM", "qwen2moe", qwen2_moe,
     R"({"max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096, "num_experts": 60,
         "num_experts_per_tok": 4, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632})"},
    {"qwen3", "Qwen3ForCausalLM", "qwen3", qwen3,
     R"({"max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096, "head_dim": 128})"},
    {"qwen3_moe", "Qwen3MoeForCausalLM", "qwen3moe", qwen3_moe,
     R"({"max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096, "num_experts": 128,
         "num_experts_per_tok": 8, "moe_intermediate_size": 768, "num_key_value_heads": 4})"},
    {"gemma2", "Gemma2ForCausalLM", "gemma2", gemma2,
     R"({"vocab_size": 256000, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
         "max_position_embeddings": 8192, "pad_token_id": 0, "tie_word_embeddings": true, "sliding_window": 4096,
         "query_pre_attn_scalar": 256, "final_logit_softcapping": 30, "attn_logit_softcapping": 50})"},
    {"gemma3_text", "Gemma3ForCausalLM", "gemma3", gemma3,
     R"({"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
         "max_position_embeddings": 131072, "pad_token_id": 0, "tie_word_embeddings": true, "sliding_window": 4096,
         "query_pre_attn_scalar": 256, "rope_theta": 1e6})"},
    {"phi3", "Phi3ForCausalLM", "phi3", phi3,
     R"({"vocab_size": 32064, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
         "rms_norm_eps": 1e-5, "pad_token_id": 32000})"},
    {"gpt2", "GPT2LMHeadModel", "gpt2", gpt2,
     R"({"vocab_size": 50257, "n_positions": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
         "resid_pdrop": 0.1, "embd_pdrop": 0.1, "attn_pdrop": 0.1})"}};

}  // namespace slimgrad::lm::detail
