#pragma once

#include <charconv>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/text/byte_level.hpp"
#include "slimgrad/lm/detail/text/components.hpp"

namespace slimgrad::lm::detail {

/// A tokenizer's `decoder`, as the bytes of each token by itself, so that text can be decoded as a stream.
class Detokenizer {
 public:
  bool strips_first_space = false;

  explicit Detokenizer(const Settings& tokenizer) {
    if (!tokenizer.has("decoder")) tokenizer.refuse("has no decoder");
    for (const Settings& each : components_of(tokenizer, "decoder", "decoders")) {
      const std::string type = each.text("type");
      if (type == "ByteLevel") {
        spells_bytes_ = true;
      } else if (type == "ByteFallback") {
        has_byte_tokens_ = true;
      } else if (type == "Replace") {
        replacements_.emplace_back(literal_pattern(each), each.text("content"));
        if (replacements_.back().second.size() > replacements_.back().first.size())
          each.refuse_value("content", "no longer than its pattern");
      } else if (type == "Metaspace" && !each.text("replacement").empty()) {
        replacements_.emplace_back(each.text("replacement"), " ");
        strips_first_space = prepend_scheme(each) != "never";
      } else if (type == "Strip" && each.text("content") == " " && each.count("start", 0) <= 1 &&
                 each.count("stop", 0) == 0) {
        strips_first_space = each.count("start", 0) == 1;
      } else if (type != "Fuse") {
        refuse_component(each, "decoder");
      }
    }
  }

  [[nodiscard]] std::string bytes_of(std::string token) const {
    if (has_byte_tokens_ && token.size() == 6 && token.starts_with("<0x") && token.ends_with('>')) {
      unsigned char byte = 0;
      if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5])
        return std::string(1, static_cast<char>(byte));
    }
    for (const auto& [from, to] : replacements_) token = replaced(token, from, to);
    return spells_bytes_ ? ByteAlphabet::get().bytes_of(token) : token;
  }

 private:
  std::vector<std::pair<std::string, std::string>> replacements_;
  bool spells_bytes_ = false;
  bool has_byte_tokens_ = false;
};

}  // namespace slimgrad::lm::detail
