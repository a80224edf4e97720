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
#include "slimgrad/lm/detail/text/prompt.hpp"

namespace slimgrad::lm::detail {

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

  /// The positions among `ids` of one message's answer, with the token that ends it. Call it in the messages' order.
  std::pair<std::size_t, std::size_t> answer(std::size_t number) {
    const auto [first, last] = bytes_of_answer(number);
    const std::size_t begin = tokens_before(first);
    const std::size_t end = std::max(begin, tokens_before(last));
    const auto ends_turn = [&](std::int64_t id) { return stages_of(tokenizer_).is_special(id) || id == end_of_turn_; };
    const auto closing =
        end_of_turn_ ? std::find_if(ids.begin() + static_cast<std::ptrdiff_t>(end), ids.end(), ends_turn) : ids.end();
    if (closing == ids.end()) return {begin, std::min(ids.size(), end + 1)};
    // A text is cut at its added tokens first, so the count for the next answer can start at this one.
    if (const std::size_t at = text_.find(stages_of(tokenizer_).token(*closing), last);
        at != std::string::npos && stages_of(tokenizer_).added.contains(*closing))
      counted_bytes_ = at, counted_tokens_ = closing - ids.begin();
    return {begin, closing - ids.begin() + 1};
  }

 private:
  [[nodiscard]] std::string render(const std::vector<Value>& messages, bool prompts) const {
    return parsed(tokenizer_.chat_template()).render(messages, prompts, content_.tools);
  }

  /// Up to the token that ends it.
  [[nodiscard]] std::pair<std::size_t, std::size_t> bytes_of_answer(std::size_t number) const {
    std::vector<Value> messages = content_.messages;
    std::vector<Value> items = messages[number].items();
    items[1] = Value(answer_marker);
    messages[number] = Value(messages[number].keys(), items);
    const std::string marked = render(messages, false);
    messages.resize(number);
    const std::string prompt = number > 0 ? render(messages, true) : "";
    const bool has_prompt = !prompt.empty() && text_.starts_with(prompt);
    if (marked == text_) {
      // Some templates print a tool call in the place of the content.
      messages.push_back(content_.messages[number]);
      const std::string through = render(messages, false);
      if (!has_prompt || !text_.starts_with(through) || through.size() <= prompt.size())
        fail<ValueError>("the chat template leaves out message ", number + 1,
                         ", or moves it so that it cannot be found");
      const Tokens own = tokenizer_.encode(std::string_view(through).substr(prompt.size()), {false});
      const auto closing =
          std::find_if(own.rbegin(), own.rend(), [&](std::int64_t id) { return stages_of(tokenizer_).is_special(id); });
      return {prompt.size(), closing == own.rend()
                                 ? through.size()
                                 : std::min(through.size(), through.rfind(stages_of(tokenizer_).token(*closing)))};
    }
    const std::size_t begin = std::ranges::mismatch(text_, marked).in1 - text_.begin();
    const std::size_t after =
        std::mismatch(text_.rbegin(), text_.rend() - static_cast<std::ptrdiff_t>(begin), marked.rbegin(), marked.rend())
            .first -
        text_.rbegin();
    // The model also has to write what the template puts between its generation prompt and the content.
    return {has_prompt && prompt.size() <= begin && prompt != render(messages, false) ? prompt.size() : begin,
            text_.size() - after};
  }

  /// How many tokens lie wholly before this byte of the text.
  [[nodiscard]] std::size_t tokens_before(std::size_t at) const {
    while (at > 0 && at < text_.size() && is_continuation(text_[at])) --at;
    const bool goes_on = at >= counted_bytes_;
    const std::size_t start = goes_on ? counted_bytes_ : 0;
    const Tokens own = tokenizer_.encode(std::string_view(text_).substr(start, at - start), {false});
    return std::mismatch(ids.begin() + (goes_on ? counted_tokens_ : 0), ids.end(), own.begin(), own.end()).first -
           ids.begin();
  }

  const Tokenizer& tokenizer_;
  const Content& content_;
  std::string text_;
  std::optional<std::int64_t> end_of_turn_;
  std::size_t counted_bytes_ = 0;
  std::ptrdiff_t counted_tokens_ = 0;
};

}  // namespace slimgrad::lm::detail
