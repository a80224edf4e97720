#pragma once

// The ids of a prompt, and the token that ends its answer.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/lm/tokenizer.hpp"

namespace slimgrad::lm::detail {

/// With its start token, and with no end token.
inline Tokens encode_prompt(const Tokenizer& tokenizer, std::string_view text) {
  Tokens ids = tokenizer.encode(text);
  ids.resize(ids.size() - stages_of(tokenizer).after.size());
  return ids;
}

/// Up to the start of the assistant's next turn. The chat template adds any start token.
inline Tokens encode_chat(const Tokenizer& tokenizer, const std::vector<Message>& messages) {
  return tokenizer.encode(tokenizer.chat_template().apply(messages), {.add_special_tokens = false});
}

/// Two characters for private use, which no template treats specially.
inline constexpr std::string_view answer_marker = "\xEE\x80\x80\xEE\x80\x81";

/// The special token that the template puts after an answer, such as `<|im_end|>`.
inline std::optional<std::int64_t> end_of_turn(const Tokenizer& tokenizer) {
  const std::string text =
      tokenizer.chat_template().apply({{"user", "Hello"}, {"assistant", std::string(answer_marker)}}, false);
  const std::size_t at = text.rfind(answer_marker);
  if (at == std::string::npos) fail<ValueError>("the chat template leaves out the assistant's answers");
  for (const std::int64_t id : tokenizer.encode(text.substr(at + answer_marker.size()), {false})) {
    if (stages_of(tokenizer).is_special(id) || id == tokenizer.end_token()) return id;
  }
  return std::nullopt;
}

}  // namespace slimgrad::lm::detail
