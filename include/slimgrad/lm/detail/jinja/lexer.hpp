#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/value.hpp"
#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail::jinja {

struct Token {
  enum class Type : std::uint8_t { Text, Output, Statement, Close, Word, String, Number, End };

  Type type;
  std::string text;  // A Word is a name or an operator.
  int line;
};

/// Cuts a template into tokens. White space goes as in transformers, which sets `trim_blocks` and `lstrip_blocks`.
class Lexer {
 public:
  int line = 1;

  explicit Lexer(std::string_view source) : source_(with_lf_endings(source)) {
    if (source_.ends_with('\n')) source_.pop_back();
  }

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      std::size_t tag = source_.find('{', at_);
      while (tag != std::string::npos && std::string_view("{%#").find(source_[tag + 1]) == std::string::npos)
        tag = source_.find('{', tag + 1);
      take_text(std::min(tag, source_.size()));
      if (tag != std::string::npos) take_tag();
    }
    add(Token::Type::End, "the end");
    return std::move(tokens_);
  }

 private:
  [[nodiscard]] std::string_view rest() const { return std::string_view(source_).substr(at_); }
  void add(Token::Type type, std::string_view text) { tokens_.push_back({type, std::string(text), line}); }

  void skip(std::size_t count) {
    line += static_cast<int>(std::ranges::count(rest().substr(0, count), '\n'));
    at_ += count;
  }

  void skip_space() { skip(rest().size() - stripped(rest(), true, false, is_space).size()); }

  void take_text(std::size_t tag) {
    std::string_view text = rest().substr(0, tag - at_);
    const char sign = tag + 2 < source_.size() ? source_[tag + 2] : ' ';
    if (sign == '-') {
      text = stripped(text, false, true, is_space);
    } else if (tag < source_.size() && sign != '+' && source_[tag + 1] != '{') {
      const std::string_view kept = stripped(text, false, true, [](UChar32 c) { return c != '\n' && is_space(c); });
      if (at_ + kept.size() == 0 || source_[at_ + kept.size() - 1] == '\n') text = kept;
    }
    if (!text.empty()) add(Token::Type::Text, text);
    skip(tag - at_);
  }

  void take_tag() {
    const char kind = source_[at_ + 1];
    skip(source_[at_ + 2] == '-' || source_[at_ + 2] == '+' ? 3 : 2);
    const std::string close = kind == '{' ? "}}" : std::string{kind, '}'};
    if (kind == '#') {
      const std::size_t end = rest().find(close);
      if (end == std::string::npos) fail<TemplateError>("a comment is not closed");
      skip(end > 0 && (rest()[end - 1] == '-' || rest()[end - 1] == '+') ? end - 1 : end);
    } else {
      add(kind == '{' ? Token::Type::Output : Token::Type::Statement, "a tag");
      take_words(close);
      add(Token::Type::Close, close);
    }
    const char sign = source_[at_];
    skip(sign == '-' || sign == '+' ? 3 : 2);
    if (sign == '-') return skip_space();
    if (sign != '+' && kind != '{' && rest().starts_with('\n')) skip(1);
  }

  void take_words(const std::string& close) {
    constexpr std::string_view digits = "0123456789";
    constexpr std::string_view letters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    for (int braces = 0;;) {
      skip_space();
      const std::string_view text = rest();
      if (text.empty()) fail<TemplateError>("a tag is not closed with ", close);
      if (braces <= 0 && text.substr(text[0] == '-' || text[0] == '+' ? 1 : 0).starts_with(close)) return;
      if (text[0] == '\'' || text[0] == '"') {
        take_string();
        continue;
      }
      const bool is_number = digits.find(text[0]) != std::string::npos;
      std::size_t length = std::min(text.size(), text.find_first_not_of(is_number ? digits : letters));
      if (is_number && length + 1 < text.size() && text[length] == '.' &&
          digits.find(text[length + 1]) != std::string::npos)
        length = std::min(text.size(), text.find_first_not_of(digits, length + 1));
      for (const char* pair : {"==", "!=", "<=", ">=", "//", "**"}) length = text.starts_with(pair) ? 2 : length;
      if (length == 0) next_character(text, length);
      if (length > 256) fail<TemplateError>("a name or a number has more than 256 characters");
      braces += text[0] == '{' ? 1 : text[0] == '}' ? -1 : 0;
      add(is_number ? Token::Type::Number : Token::Type::Word, text.substr(0, length));
      skip(length);
    }
  }

  void take_string() {
    const std::string_view text = rest();
    std::string value;
    std::size_t i = 1;
    for (; i < text.size() && text[i] != text[0]; ++i) {
      if (text[i] != '\\' || i + 1 == text.size()) {
        value += text[i];
        continue;
      }
      const char code = text[++i];
      const std::size_t named = std::string_view("nrtbfv\\'\"").find(code);
      const std::string_view hex = text.substr(i + 1, code == 'x' ? 2 : code == 'u' ? 4 : code == 'U' ? 8 : 0);
      UChar32 character = 0;
      if (named != std::string::npos) {
        value += "\n\r\t\b\f\v\\'\""[named];
      } else if (!hex.empty() &&
                 std::from_chars(hex.data(), hex.data() + hex.size(), character, 16).ptr == hex.data() + hex.size()) {
        value += utf8_of(character);
        i += hex.size();
      } else if (code != '\n') {
        value += {'\\', code};
      }
    }
    if (i >= text.size()) fail<TemplateError>("a string is not closed");
    add(Token::Type::String, value);
    skip(i + 1);
  }

  std::string source_;
  std::size_t at_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace slimgrad::lm::detail::jinja
