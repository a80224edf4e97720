#pragma once

// Templates do not say where the answers are. So each is found by rendering the conversation again with a marker in its
// place, and seeing what differs.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/data/layout.hpp"
#include "slimgrad/lm/tokenizer.hpp"

namespace slimgrad::lm::detail {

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

class ChatLabeler {
 public:
  Tokens ids;

  ChatLabeler(const Tokenizer& tokenizer, const Content& content)
      : tokenizer_(tokenizer),
        content_(content),
        text_(render(content.messages, false)),
        end_of_turn_(end_of_turn(tokenizer)) {
    ids = tokenizer.encode(text_, {false});
  }

  /// The positions among `ids` of one message's answer, with the token that ends it.
  [[nodiscard]] std::pair<std::size_t, std::size_t> answer(std::size_t number) const {
    std::vector<Value> messages = content_.messages;
    std::vector<Value> items = messages[number].items();
    items[1] = Value(answer_marker);
    messages[number] = Value(messages[number].keys(), items);
    const std::string marked = render(messages, false);
    std::size_t begin = std::ranges::mismatch(text_, marked).in1 - text_.begin();
    const std::size_t after =
        std::mismatch(text_.rbegin(), text_.rend() - static_cast<std::ptrdiff_t>(begin), marked.rbegin(), marked.rend())
            .first -
        text_.rbegin();
    std::size_t end = text_.size() - after;

    // The model also has to write what the template puts between its generation prompt and the content.
    messages.resize(number);
    if (const std::string prompt = number > 0 ? render(messages, true) : "";
        !prompt.empty() && prompt.size() <= begin && text_.starts_with(prompt) && prompt != render(messages, false))
      begin = prompt.size();
    begin = tokens_before(begin);
    end = std::max(begin, tokens_before(end));
    const auto last =
        end_of_turn_ ? std::find(ids.begin() + static_cast<std::ptrdiff_t>(end), ids.end(), *end_of_turn_) : ids.end();
    return {begin, last != ids.end() ? last - ids.begin() + 1 : std::min(ids.size(), end + 1)};
  }

 private:
  [[nodiscard]] std::string render(const std::vector<Value>& messages, bool prompts) const {
    return parsed(tokenizer_.chat_template()).render(messages, prompts, content_.tools);
  }

  /// How many tokens lie wholly before this byte of the text.
  [[nodiscard]] std::size_t tokens_before(std::size_t at) const {
    while (at > 0 && at < text_.size() && is_continuation(text_[at])) --at;
    return std::ranges::mismatch(ids, tokenizer_.encode(std::string_view(text_).substr(0, at), {false})).in1 -
           ids.begin();
  }

  const Tokenizer& tokenizer_;
  const Content& content_;
  std::string text_;
  std::optional<std::int64_t> end_of_turn_;
};

}  // namespace slimgrad::lm::detail
