#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/lm/detail/text/added_tokens.hpp"
#include "slimgrad/lm/detail/text/bpe.hpp"
#include "slimgrad/lm/detail/text/detokenizer.hpp"
#include "slimgrad/lm/detail/text/normalizer.hpp"
#include "slimgrad/lm/detail/text/pre_tokenizer.hpp"

namespace slimgrad::lm::detail {

/// All the stages of a tokenizer.json.
class Pipeline {
 public:
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Bpe model;
  Detokenizer detokenizer;
  std::map<std::int64_t, AddedToken> added;
  std::vector<std::int64_t> before, after;  // What the post-processor puts around a text.

  /// `config` is tokenizer_config.json, which may have more added tokens.
  Pipeline(const Settings& tokenizer, const Settings& config)
      : normalizer(tokenizer), pre_tokenizer(tokenizer), model(tokenizer.child("model")), detokenizer(tokenizer) {
    for (const Json& token : tokenizer.list("added_tokens")) {
      const Settings each(token, tokenizer.file());
      add(each.count("id", 0, -1, most_token_id), each);
    }
    for (const auto& [key, token] : config.child("added_tokens_decoder").json().items()) {
      const Json id{{"id", Json::parse(key.substr(0, 20), nullptr, false)}};
      add(Settings(id, config.file()).count("id", 0, -1, most_token_id), Settings(token, config.file()));
    }
    for (const Settings& each : components_of(tokenizer, "post_processor", "processors")) {
      if (each.text("type") == "TemplateProcessing") {
        read_template(each);
      } else if (each.text("type") != "ByteLevel") {
        refuse_component(each, "post_processor");
      }
    }
  }

  [[nodiscard]] Index size() const {
    return std::max(std::ssize(model.tokens), added.empty() ? 0 : added.rbegin()->first + 1);
  }

  /// Empty for an id that has no token.
  [[nodiscard]] std::string token(std::int64_t id) const {
    if (const auto found = added.find(id); found != added.end()) return found->second.content;
    return id >= 0 && id < std::ssize(model.tokens) ? model.tokens[id] : "";
  }

  /// An added token that is normalised decodes so.
  [[nodiscard]] std::string bytes_of(std::int64_t id) const {
    return detokenizer.bytes_of(normalized_.contains(id) ? normalized_.at(id) : token(id));
  }

  [[nodiscard]] std::optional<std::int64_t> find(const std::string& content) const {
    if (const auto found = added_ids_.find(content); found != added_ids_.end()) return found->second;
    const int id = model.find(content);
    return id >= 0 ? std::optional<std::int64_t>(id) : std::nullopt;
  }

  [[nodiscard]] bool is_special(std::int64_t id) const { return added.contains(id) && added.at(id).special; }

  /// Appends the ids of valid UTF-8, which may be the next part of a text whose start has been encoded.
  void encode(std::string_view text, bool continues, std::vector<std::int64_t>& ids) const {
    Bpe::Run merger(model);
    PreTokenizer::Run splitter(pre_tokenizer, [&](std::string_view word) { merger.encode(word, ids); });
    const auto on_token = [&](std::int64_t id) { ids.push_back(id); };
    const auto on_raw_text = [&](std::string_view raw, bool is_first) {
      const auto on_text = [&](std::string_view part, bool leads) {
        splitter.split(part, is_first && leads && !continues);
      };
      normalized_tokens_.split(normalizer(raw, continues && is_first), on_text, on_token);
    };
    raw_tokens_.split(text, on_raw_text, on_token);
  }

 private:
  void add(std::int64_t id, const Settings& each) {
    const AddedToken token{id,
                           each.text("content"),
                           each.flag("special"),
                           each.flag("single_word"),
                           each.flag("lstrip"),
                           each.flag("rstrip")};
    if (token.content.size() > AddedToken::most_bytes)
      each.refuse_value("content", text_of("at most ", AddedToken::most_bytes, " bytes"));
    if (!added.emplace(id, token).second) return;
    added_ids_.emplace(token.content, id);
    if (!each.flag("normalized", !token.special)) return raw_tokens_.add(token, token.content);
    normalized_tokens_.add(token, normalized_[id] = normalizer(token.content, false));
  }

  void read_template(const Settings& processor) {
    std::vector<std::int64_t>* side = &before;
    for (const Json& item : processor.list("single")) {
      const Settings piece(item, processor.file());
      if (piece.has("Sequence")) side = &after;
      if (!piece.has("SpecialToken")) continue;
      for (const Json& id :
           processor.child("special_tokens").child(piece.child("SpecialToken").text("id")).list("ids")) {
        if (!id.is_number_integer() || token(id.get<std::int64_t>()).empty() || side->size() == 16)
          processor.refuse(text_of("has a post_processor that adds the unknown id ", shown(id), ", or more than 16"));
        side->push_back(id.get<std::int64_t>());
      }
    }
  }

  std::map<std::string, std::int64_t> added_ids_;
  std::map<std::int64_t, std::string> normalized_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
};

}  // namespace slimgrad::lm::detail
