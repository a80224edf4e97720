#pragma once

// A tokenizer as llama.cpp reads it.

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/tokenizer.hpp"

namespace slimgrad::lm::detail {

/// What decides how a byte-level tokenizer cuts text into words.
inline std::string splitting_of(const Settings& tokenizer) {
  std::string text;
  for (const Settings& each : components_of(tokenizer, "normalizer", "normalizers")) text += each.text("type");
  for (const Settings& each : components_of(tokenizer, "pre_tokenizer", "pretokenizers")) {
    text += text_of(each.text("type"), each.child("pattern").text("Regex"), each.text("behavior"), each.flag("invert"),
                    each.flag("individual_digits"), each.flag("add_prefix_space"), each.flag("use_regex", true));
  }
  return text;
}

inline void add_byte_level(io::Metadata& metadata, const Settings& tokenizer) {
  const Settings model = tokenizer.child("model");
  const auto* const style = std::ranges::find_if(byte_level_styles, [&](const ByteLevelStyle& each) {
    return splitting_of({each.stages(), ""}) == splitting_of(tokenizer) &&
           each.ignores_merges == model.flag("ignore_merges");
  });
  if (style == std::end(byte_level_styles))
    fail<ValueError>("save: GGUF has no name for the way in which '", tokenizer.file(), "' cuts text into words");
  std::vector<std::string> merges;
  for (const Json& merge : model.list("merges")) {
    const auto [left, right] = parts_of_merge(model, merge);
    merges.push_back(text_of(left, " ", right));
  }
  metadata["tokenizer.ggml.model"] = std::string("gpt2");
  metadata["tokenizer.ggml.pre"] = std::string(style->name);
  metadata["tokenizer.ggml.merges"] = std::move(merges);
}

/// The sooner a merge first makes a token, the better its score.
inline void add_sentencepiece(io::Metadata& metadata, const Settings& model, const Pipeline& stages, Index size) {
  constexpr float never = -1e9F;
  std::vector<float> scores(size, never);
  float score = 0;
  for (const Json& merge : model.list("merges")) {
    const auto [left, right] = parts_of_merge(model, merge);
    if (const Index id = stages.model.find(left + right); id < size && scores[id] == never) scores[id] = score--;
  }
  Tokens ids;
  stages.encode("a", false, ids);
  metadata["tokenizer.ggml.model"] = std::string("llama");
  metadata["tokenizer.ggml.pre"] = std::string("default");
  metadata["tokenizer.ggml.scores"] = std::move(scores);
  metadata["tokenizer.ggml.add_space_prefix"] = !ids.empty() && stages.token(ids[0]).starts_with(metaspace);
}

/// `size` is the number of rows of the model's embedding.
inline void add_tokenizer(io::Metadata& metadata, const TokenizerFiles& files, const Pipeline& stages, Index size) {
  const Settings tokenizer(files.tokenizer, files.name);
  const Settings model = tokenizer.child("model");
  const bool has_bytes = model.flag("byte_fallback");
  has_bytes ? add_sentencepiece(metadata, model, stages, size) : add_byte_level(metadata, tokenizer);

  std::vector<std::string> tokens;
  std::vector<std::int32_t> types;
  for (Index id = 0; id < size; ++id) {
    const std::string token = stages.token(id);
    const bool is_byte = has_bytes && token.size() == 6 && token.starts_with("<0x");
    tokens.push_back(token.empty() ? text_of("[PAD", id, "]") : token);
    types.push_back(token.empty()                                   ? UnusedToken
                    : token == model.text("unk_token") && has_bytes ? UnknownToken
                    : stages.is_special(id)                         ? ControlToken
                    : is_byte                                       ? ByteToken
                    : stages.added.contains(id)                     ? UserToken
                                                                    : NormalToken);
  }
  metadata["tokenizer.ggml.tokens"] = std::move(tokens);
  metadata["tokenizer.ggml.token_type"] = std::move(types);
  const Settings config(files.config, files.name);
  for (const auto& [key, role] : special_token_roles) {
    const auto id = stages.find(content_of(config[text_of(role, "_token")]));
    if (id && *id < size) metadata[text_of("tokenizer.ggml.", key, "_token_id")] = static_cast<std::uint32_t>(*id);
  }
  if (stages.before.size() > 1)
    fail<ValueError>("save: GGUF cannot describe a tokenizer that adds several start tokens");
  if (!stages.before.empty()) metadata["tokenizer.ggml.bos_token_id"] = static_cast<std::uint32_t>(stages.before[0]);
  metadata["tokenizer.ggml.add_bos_token"] = !stages.before.empty();
  if (config.has("chat_template")) metadata["tokenizer.chat_template"] = config.text("chat_template");
}

}  // namespace slimgrad::lm::detail
