#pragma once

// What each kind of file calls the decoder's parts.

#include <string>
#include <vector>

#include "slimgrad/lm/detail/model/config.hpp"

namespace slimgrad::lm::detail {

struct MlpNames {
  std::string gate, up, down;
  std::string fused{};  // The name of `up` when it holds the gate too.
};

/// The defaults are Llama's in transformers.
struct Names {
  std::string token_embedding = "model.embed_tokens", positions;
  std::string layers = "model.layers.", norm = "model.norm", head = "lm_head";
  // In a layer.
  std::string before_attention = "input_layernorm", after_attention = "post_attention_layernorm";
  std::string before_mlp = "post_attention_layernorm", after_mlp = "post_feedforward_layernorm";
  std::string query = "self_attn.q_proj", key = "self_attn.k_proj", value = "self_attn.v_proj",
              qkv = "self_attn.qkv_proj", out = "self_attn.o_proj";
  std::string query_norm = "self_attn.q_norm", key_norm = "self_attn.k_norm";
  MlpNames mlp{"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj", "mlp.gate_up_proj"};
  MlpNames shared{"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj", "mlp.shared_expert.down_proj"};
  // These are whole names of parameters.
  MlpNames experts{"mlp.experts.gate_proj.weight", "mlp.experts.up_proj.weight", "mlp.experts.down_proj.weight"};
  std::string router = "mlp.gate.weight", shared_gate = "mlp.shared_expert_gate.weight";
};

inline Names transformers_names(const Config& config) {
  Names names;
  if (config.normalizes_branches) names.before_mlp = "pre_feedforward_layernorm";
  if (config.fuses_expert_gate) {
    names.experts = {"", "", "mlp.experts.down_proj", "mlp.experts.gate_up_proj"};
  } else if (config.family == "mixtral") {
    names.experts = {"block_sparse_moe.experts.w1.weight", "block_sparse_moe.experts.w3.weight",
                     "block_sparse_moe.experts.w2.weight"};
    names.router = "block_sparse_moe.gate.weight";
  }
  if (!config.is_gpt2) return names;
  names.token_embedding = "transformer.wte";
  names.positions = "transformer.wpe.weight";
  names.layers = "transformer.h.";
  names.norm = "transformer.ln_f";
  names.before_attention = "ln_1";
  names.before_mlp = "ln_2";
  names.qkv = "attn.c_attn";
  names.out = "attn.c_proj";
  names.mlp = {"", "mlp.c_fc", "mlp.c_proj"};
  return names;
}

/// GPT-2's Conv1D layers store their weights as [inputs, outputs].
inline std::vector<std::string> gpt2_transposed_weights() { return {"c_attn.weight", "c_proj.weight", "c_fc.weight"}; }

inline Names gguf_names() {
  return {.token_embedding = "token_embd",
          .positions = "position_embd.weight",
          .layers = "blk.",
          .norm = "output_norm",
          .head = "output",
          .before_attention = "attn_norm",
          .after_attention = "post_attention_norm",
          .before_mlp = "ffn_norm",
          .after_mlp = "post_ffw_norm",
          .query = "attn_q",
          .key = "attn_k",
          .value = "attn_v",
          .qkv = "attn_qkv",
          .out = "attn_output",
          .query_norm = "attn_q_norm",
          .key_norm = "attn_k_norm",
          .mlp = {"ffn_gate", "ffn_up", "ffn_down", "ffn_up"},
          .shared = {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"},
          .experts = {"ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
          .router = "ffn_gate_inp.weight",
          .shared_gate = "ffn_gate_inp_shexp.weight"};
}

}  // namespace slimgrad::lm::detail
