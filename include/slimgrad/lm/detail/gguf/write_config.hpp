#pragma once

// A model's settings as llama.cpp reads them.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/gguf/read_config.hpp"

namespace slimgrad::lm::detail {

class GgufSettings {
 public:
  io::Metadata metadata;
  RopeFactors factors;

  /// `json` is the config.json from which `c` was read.
  GgufSettings(const Config& c, const Json& json, const std::string& name)
      : prefix_(family_of({json, name}).architecture + ".") {
    metadata["general.architecture"] = prefix_.substr(0, prefix_.size() - 1);
    Index window = 0;
    for (const LayerConfig& layer : c.layers) window = std::max(window, layer.window);
    for (const auto& [key, count] : {std::pair("context_length", c.context),
                                     {"embedding_length", c.width},
                                     {"block_count", std::ssize(c.layers)},
                                     {"feed_forward_length", c.hidden},
                                     {"attention.head_count", c.heads},
                                     {"attention.head_count_kv", c.key_heads},
                                     {"attention.key_length", c.head_size},
                                     {"attention.value_length", c.head_size},
                                     {"attention.sliding_window", window},
                                     {"rope.dimension_count", 2 * std::ssize(c.rope.frequencies)},
                                     {"vocab_size", c.vocabulary},
                                     {"expert_count", c.experts},
                                     {"expert_used_count", c.chosen_experts},
                                     {"expert_feed_forward_length", c.expert_hidden},
                                     {"expert_shared_feed_forward_length", c.shared_hidden}}) {
      if (count > 0) metadata[prefix_ + key] = static_cast<std::uint32_t>(count);
    }
    set(c.is_gpt2 ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", c.eps);
    set("attn_logit_softcapping", c.attention_softcap);
    set("final_logit_softcapping", c.logit_softcap);
    if (!c.is_gpt2) set_rope(c, {json, name});
  }

  /// Throws if a reader of the file would compute anything else.
  void check(const Config& c, const Shapes& shapes, const std::string& name) const {
    const Config read = read_config(config_of_gguf(metadata, shapes, factors, name), name);
    const auto require = [&](bool holds, const char* what) {
      if (!holds) fail<ValueError>("save: GGUF cannot describe the ", what, " of this ", c.family, " model");
    };
    const auto is_close = [](double a, double b) { return std::abs(a - b) <= 1e-5 * std::abs(b); };
    require(read.activation == c.activation, "activation");
    require(read.qkv_bias == c.qkv_bias && read.out_bias == c.out_bias && read.mlp_bias == c.mlp_bias, "biases");
    require(read.normalizes_chosen == c.normalizes_chosen && !c.fuses_expert_gate, "experts");
    require(is_close(read.logit_softcap, c.logit_softcap) && is_close(read.attention_softcap, c.attention_softcap),
            "soft caps");
    for (std::size_t i = 0; i < c.layers.size(); ++i) {
      require(read.layers[i].has_experts == c.layers[i].has_experts, "layers without experts");
      require(read.layers[i].window == c.layers[i].window, "sliding windows");
      require(is_close(read.layers[i].scale, c.layers[i].scale), "attention scale");
    }
    for (const auto& [own, other] : {std::pair(&c.rope, &read.rope), {&c.windowed_rope, &read.windowed_rope}})
      require(is_close(other->scale, own->scale) && std::ranges::equal(other->frequencies, own->frequencies, is_close),
              "RoPE scaling");
  }

 private:
  void set(const std::string& key, double number) {
    if (number > 0) metadata[prefix_ + key] = static_cast<float>(number);
  }

  void set_rope(const Config& c, const Settings& settings) {
    const bool has_two = c.family == "gemma3_text";
    const Json json = rope_settings(settings, has_two ? "full_attention" : "");
    const Settings rope(json, settings.file());
    const std::string type = rope.text("rope_type");
    set("rope.freq_base", c.rope.theta);
    if (has_two) set("rope.freq_base_swa", c.windowed_rope.theta);
    const Index original = rope.count("original_max_position_embeddings", 1, c.context);
    if (type == "yarn" || c.family == "phi3")
      metadata[prefix_ + "rope.scaling.original_context_length"] = static_cast<std::uint32_t>(original);
    if (type == "linear" || type == "yarn") {
      metadata[prefix_ + "rope.scaling.type"] = type;
      set("rope.scaling.factor", rope.number("factor", static_cast<double>(c.context) / static_cast<double>(original)));
      set("rope.scaling.yarn_beta_fast", rope.number("beta_fast"));
      set("rope.scaling.yarn_beta_slow", rope.number("beta_slow"));
    } else if (type == "llama3" || type == "longrope") {
      std::vector<float> divisors;
      divisors.reserve(c.rope.frequencies.size());
      for (const double frequency : c.rope.frequencies)
        divisors.push_back(
            static_cast<float>(std::pow(c.rope.theta, -static_cast<double>(divisors.size()) /
                                                          static_cast<double>(c.rope.frequencies.size())) /
                               frequency));
      factors[rope_tensors[c.family == "phi3" ? 1 : 0]] = divisors;
      if (c.family == "phi3") factors[rope_tensors[2]] = divisors;
      if (c.rope.scale != 1) set("rope.scaling.attn_factor", c.rope.scale);
    }
  }

  std::string prefix_;
};

}  // namespace slimgrad::lm::detail
