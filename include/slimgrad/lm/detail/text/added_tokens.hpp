#pragma once

#include <algorithm>
#include <bitset>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail {

/// A token that is found in the text as it is, before the text is cut into words.
struct AddedToken {
  static constexpr std::size_t most_bytes = 256;

  std::int64_t id;
  std::string content;
  bool special;
  bool single_word;
  bool strips_left;
  bool strips_right;
};

/// Finds the leftmost of some added tokens, and of those the longest, with a trie.
class AddedTokens {
 public:
  void add(const AddedToken& token, const std::string& spelling) {
    if (spelling.empty()) return;
    std::size_t node = 0;
    for (const char byte : spelling) node = children_.emplace(key_of(node, byte), children_.size() + 1).first->second;
    ends_[node] = token;
    starts_.set(static_cast<unsigned char>(spelling[0]));
  }

  /// Calls `on_text(text, is_first)` for what lies between the tokens, and `on_token(id)` for each.
  template <std::invocable<std::string_view, bool> OnText, std::invocable<std::int64_t> OnToken>
  void split(std::string_view text, OnText on_text, OnToken on_token) const {
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size();) {
      std::size_t end = at + 1;
      const AddedToken* const token = starts_[static_cast<unsigned char>(text[at])] ? longest(text, at, end) : nullptr;
      if (token != nullptr && !(token->single_word && touches_word(text, at, end))) {
        const std::string_view before =
            stripped(text.substr(done, at - std::min(at, done)), false, token->strips_left, is_space);
        if (!before.empty()) on_text(before, done == 0);
        on_token(token->id);
        if (end > done) done = text.size() - stripped(text.substr(end), token->strips_right, false, is_space).size();
      }
      at = end;
    }
    if (done < text.size()) on_text(text.substr(done), done == 0);
  }

 private:
  static std::size_t key_of(std::size_t node, char byte) { return node << 8 | static_cast<unsigned char>(byte); }

  const AddedToken* longest(std::string_view text, std::size_t at, std::size_t& end) const {
    const AddedToken* token = nullptr;
    for (std::size_t node = 0; at < text.size();) {
      const auto child = children_.find(key_of(node, text[at++]));
      if (child == children_.end()) break;
      node = child->second;
      if (const auto found = ends_.find(node); found != ends_.end()) {
        token = &found->second;
        end = at;
      }
    }
    return token;
  }

  static bool touches_word(std::string_view text, std::size_t begin, std::size_t end) {
    const auto is_word = [](UChar32 c) {
      return u_isUAlphabetic(c) != 0 || (U_GET_GC_MASK(c) & (U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK)) != 0;
    };
    return (begin > 0 && is_word(previous_character(text, begin))) ||
           (end < text.size() && is_word(next_character(text, end)));
  }

  std::bitset<256> starts_;
  std::unordered_map<std::size_t, std::size_t> children_;
  std::unordered_map<std::size_t, AddedToken> ends_;
};

}  // namespace slimgrad::lm::detail
