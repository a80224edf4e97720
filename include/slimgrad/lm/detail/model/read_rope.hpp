#pragma once

// RoPE's settings, in every spelling that transformers honours.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <string>
#include <vector>

#include "slimgrad/lm/detail/model/config.hpp"
#include "slimgrad/lm/detail/settings.hpp"

namespace slimgrad::lm::detail {

/// One object with the type, theta and the rest. Gemma 3 has one for each `kind` of layer.
inline Json rope_settings(const Settings& config, const std::string& kind) {
  const bool is_local = kind == "sliding_attention";
  const Settings parameters = config.child("rope_parameters");
  const Settings scaling = config.child("rope_scaling");
  Json rope = Json::object();
  if (!kind.empty() && parameters.has(kind)) rope = parameters.child(kind).json();
  if (!scaling.json().empty() && !is_local) rope.update(scaling.json());
  if (scaling.json().empty() && !parameters.json().empty() && kind.empty()) rope = parameters.json();
  if (!kind.empty() && parameters.json().size() >
                           parameters.json().count("full_attention") + parameters.json().count("sliding_attention"))
    config.refuse_value("rope_parameters", "an object with full_attention and sliding_attention");
  const auto fill = [&](const char* key, const Json& usual) {
    if (rope[key].is_null()) rope[key] = usual;
  };
  fill("rope_theta", config[is_local ? "rope_local_base_freq" : "rope_theta"]);
  fill("partial_rotary_factor", config["partial_rotary_factor"]);
  fill("type", "default");
  fill("rope_type", Json(rope["type"]));
  if (kind.empty() && config.has("original_max_position_embeddings"))
    rope["original_max_position_embeddings"] = config["original_max_position_embeddings"];
  fill("original_max_position_embeddings", config["max_position_embeddings"]);
  if (config.text("model_type") == "phi3" && (rope["rope_type"] == "su" || rope["rope_type"] == "yarn"))
    rope["rope_type"] = "longrope";
  return rope;
}

/// Llama 3.1 slows long waves by `factor`, leaves short ones, and blends between.
inline void apply_llama3(const Settings& rope, double original, RopeOptions& options) {
  const double low = rope.number("low_freq_factor");
  const double high = rope.number("high_freq_factor");
  if (!(0 < low && low < high)) rope.refuse_value("low_freq_factor", "above 0 and below high_freq_factor");
  for (double& frequency : options.frequencies) {
    const double turns = original * frequency / (2 * std::numbers::pi);
    frequency *= std::lerp(1 / rope.number("factor", 1), 1.0, std::clamp((turns - low) / (high - low), 0.0, 1.0));
  }
}

/// YaRN (Peng et al., 2023) does the same along a ramp over the pairs, and scales the result.
inline void apply_yarn(const Settings& rope, double original, double factor, RopeOptions& options) {
  const auto pairs = static_cast<double>(options.frequencies.size());
  const auto pair_that_turns = [&](const char* key, double usual) {
    const double turns = rope.number(key) > 0 ? rope.number(key) : usual;
    return pairs * std::log(original / (2 * std::numbers::pi * turns)) / std::log(options.theta);
  };
  const bool truncates = rope.flag("truncate", true);
  const double fast = pair_that_turns("beta_fast", 32);
  const double slow = pair_that_turns("beta_slow", 1);
  const double first = std::max(0.0, truncates ? std::floor(fast) : fast);
  const double last = std::min(2 * pairs - 1, truncates ? std::ceil(slow) : slow);
  for (std::size_t i = 0; i < options.frequencies.size(); ++i)
    options.frequencies[i] *=
        std::lerp(1.0, 1 / factor,
                  std::clamp((static_cast<double>(i) - first) / (last == first ? 0.001 : last - first), 0.0, 1.0));
  const auto gain = [&](double slope) { return 1 + 0.1 * slope * std::log(std::max(1.0, factor)); };
  const bool has_slopes = rope.number("mscale") > 0 && rope.number("mscale_all_dim") > 0;
  options.scale = rope.number("attention_factor",
                              has_slopes ? gain(rope.number("mscale")) / gain(rope.number("mscale_all_dim")) : gain(1));
}

/// LongRoPE has other factors past its original context, and so is used only up to there.
inline void apply_longrope(const Settings& rope, double original, double factor, RopeOptions& options) {
  const Json& divisors = rope.list("short_factor");
  const auto is_positive = [](const Json& each) { return each.is_number() && each.get<double>() > 0; };
  if (divisors.size() != options.frequencies.size() || !std::all_of(divisors.begin(), divisors.end(), is_positive))
    rope.refuse_value("short_factor", text_of(options.frequencies.size(), " numbers above 0"));
  for (std::size_t i = 0; i < divisors.size(); ++i) options.frequencies[i] /= divisors[i].get<double>();
  options.scale = rope.number("attention_factor", std::sqrt(1 + std::log(std::max(1.0, factor)) / std::log(original)));
}

/// It sets the model's context if the scaling changes that.
inline RopeOptions read_rope(const Settings& settings, const std::string& kind, Config& config) {
  const Json json = rope_settings(settings, kind);
  const Settings rope(json, settings.file());
  const std::vector<std::string> known{"rope_type",
                                       "type",
                                       "rope_theta",
                                       "partial_rotary_factor",
                                       "original_max_position_embeddings",
                                       "factor",
                                       "low_freq_factor",
                                       "high_freq_factor",
                                       "attention_factor",
                                       "beta_fast",
                                       "beta_slow",
                                       "mscale",
                                       "mscale_all_dim",
                                       "truncate",
                                       "short_factor",
                                       "long_factor",
                                       "finetuned"};
  for (const auto& [key, value] : json.items()) {
    if (std::ranges::count(known, key) == 0 && !value.is_null())
      rope.refuse("has the RoPE setting '" + key + "', which is not supported");
  }
  RopeOptions options{.theta = rope.number("rope_theta", 10'000)};
  if (options.theta <= 1) rope.refuse_value("rope_theta", "above 1");
  const double share = rope.number("partial_rotary_factor", 1);
  const auto rotated = static_cast<Index>(static_cast<double>(config.head_size) * std::min(share, 1.0));
  if (share > 1 || (share != 1 && config.family != "phi3")) rope.refuse_value("partial_rotary_factor", "1");
  if (rotated < 2 || rotated % 2 != 0)
    rope.refuse(text_of("rotates ", rotated, " features of a head, which must be an even number"));
  for (Index i = 0; i < rotated; i += 2)
    options.frequencies.push_back(std::pow(options.theta, -static_cast<double>(i) / static_cast<double>(rotated)));

  const std::string type = rope.text("rope_type");
  const Index original = rope.count("original_max_position_embeddings", 2);
  const double factor = rope.number("factor", type == "yarn" || type == "longrope"
                                                  ? static_cast<double>(config.context) / static_cast<double>(original)
                                                  : 0);
  const std::vector<std::string> types{"default", "linear", "dynamic", "llama3", "yarn", "longrope"};
  if (std::ranges::count(types, type) == 0) rope.refuse_value("rope_type", "one of " + listed(types));
  if (type != "default" && !(factor > 0 && factor <= 1e6))
    rope.refuse_value("factor", "above 0, and at most a million");
  // Dynamic scaling begins only past the context.
  for (double& frequency : options.frequencies) frequency /= type == "linear" ? factor : 1;
  if (type == "llama3") apply_llama3(rope, static_cast<double>(original), options);
  if (type == "yarn") apply_yarn(rope, static_cast<double>(original), factor, options);
  if (type == "longrope") apply_longrope(rope, static_cast<double>(original), factor, options);
  if (type == "longrope" && rope["short_factor"] != rope["long_factor"])
    config.context = std::min(config.context, original);
  if (type == "yarn")
    config.context = std::max(config.context, static_cast<Index>(static_cast<double>(original) * factor));
  return options;
}

}  // namespace slimgrad::lm::detail
