#pragma once

#include <cstdint>
#include <optional>
#include <slimgrad/slimgrad.hpp>
#include <string>
#include <vector>

namespace slimgrad::lm::detail {

enum class Activation : std::uint8_t { Silu, Gelu, GeluTanh, Relu };

struct LayerConfig {
  Index window = 0;
  double scale = 1;  // Of the attention scores.
  bool has_experts = false;
};

/// All that the decoder needs to know. The defaults are Llama's.
struct Config {
  std::string family;
  Index vocabulary = 0, context = 0, width = 0, hidden = 0, heads = 0, key_heads = 0, head_size = 0;
  std::vector<LayerConfig> layers;
  double eps = 0;
  Activation activation = Activation::Silu;
  RopeOptions rope, windowed_rope;
  bool tied = false;
  std::optional<Index> padding;

  bool is_gpt2 = false;     // Layer norms, learnt positions, and an MLP with no gate.
  bool fuses_qkv = false;   // One projection makes the queries, keys and values.
  bool fuses_gate = false;  // One makes the MLP's gate and its other half.
  bool qkv_bias = false, out_bias = false, mlp_bias = false;
  bool normalizes_heads = false;     // The queries and keys have norms.
  bool normalizes_branches = false;  // So have the outputs of attention and of the MLP.
  double norm_offset = 0;            // Is added to a norm's weights.
  double embedding_scale = 1;
  double attention_softcap = 0, logit_softcap = 0;
  double attention_dropout = 0, branch_dropout = 0, embedding_dropout = 0;

  Index experts = 0, chosen_experts = 0, expert_hidden = 0, shared_hidden = 0;
  bool normalizes_chosen = true;  // The chosen experts' weights add up to 1.
  bool fuses_expert_gate = false;
  bool flat_shared_gate = false;  // Its weight is stored as a vector.
};

}  // namespace slimgrad::lm::detail
