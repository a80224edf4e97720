#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/lexer.hpp"
#include "slimgrad/lm/detail/jinja/syntax.hpp"

namespace slimgrad::lm::detail::jinja {

/// Parses Jinja's expressions by precedence climbing.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  [[nodiscard]] int line() const { return next().line; }

 protected:
  using Type = Token::Type;

  /// Counts one level of recursion while it lives.
  struct Level {
    int& depth;

    explicit Level(ExpressionParser& parser) : depth(parser.depth_) {
      if (++depth > most_depth) fail<TemplateError>("it is nested more than ", most_depth, " deep");
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --depth; }
  };

  [[nodiscard]] const Token& next(std::size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }
  [[nodiscard]] bool sees(std::string_view word, std::size_t ahead = 0) const {
    return next(ahead).type == Type::Word && next(ahead).text == word;
  }
  const std::string& take() { return tokens_[std::min(at_++, tokens_.size() - 1)].text; }
  bool takes(std::string_view word) { return sees(word) && (take(), true); }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    fail<TemplateError>(wanted, " is expected, not '", next().text.substr(0, 40), "'");
  }

  void expect(std::string_view word) {
    if (!takes(word)) unexpected(word);
  }

  [[nodiscard]] bool sees_name() const {
    return next().type == Type::Word && (next().text[0] == '_' || u_isalpha(next().text[0]) != 0);
  }

  std::string take_name() {
    if (!sees_name()) unexpected("a name");
    return take();
  }

  template <std::same_as<Node>... Children>
  [[nodiscard]] Node make(Form form, std::string name = {}, Children... children) const {
    Node node{.form = form, .name = std::move(name), .line = line()};
    (node.add(std::move(children)), ...);
    return node;
  }

  [[nodiscard]] Node literal(Value value) const { return {.value = std::move(value), .line = line()}; }

  Node expression() {
    Node node = operators();
    while (takes("if")) {
      const Level level(*this);
      Node condition = operators();
      Node otherwise = takes("else") ? expression() : literal({});
      node = make(Form::Choice, "", std::move(condition), std::move(node), std::move(otherwise));
    }
    return node;
  }

  /// An expression with no `if`, whose operators bind more tightly than `above`.
  Node operators(int above = 0) {
    constexpr int of_not = 3;
    const Level level(*this);
    Node node = above <= of_not && takes("not") ? make(Form::Unary, "not", operators(of_not)) : filters(unary());
    for (int own = precedence(), last = 0; own > above; last = std::exchange(own, precedence())) {
      if (own == of_not + 1 && last == own) fail<TemplateError>("a chain of comparisons is not supported");
      std::string name = take();
      if (name == "not") name += " " + take();
      Node right = operators(own);
      node = make(Form::Binary, name, std::move(node), std::move(right));
    }
    return node;
  }

  /// Applies any filters and tests that follow.
  Node filters(Node node) {
    while (sees("|") || sees("is")) {
      const bool is_test = take() == "is";
      const bool negates = is_test && takes("not");
      node = make(is_test ? Form::Test : Form::Filter, take_name(), std::move(node));
      if (sees("(")) {
        arguments(node);
      } else if (is_test && (next().type == Type::String || next().type == Type::Number || sees("[") ||
                             (sees_name() && precedence() == 0 && !sees("if") && !sees("else") && !sees("is")))) {
        node.names.emplace_back();
        node.add(unary());
      }
      if (negates) node = make(Form::Unary, "not", std::move(node));
    }
    return node;
  }

  /// Calls `item` for each one before `close`.
  template <std::invocable Item>
  void separated(std::string_view close, Item item) {
    while (!takes(close)) {
      item();
      if (!sees(close)) expect(",");
    }
  }

 private:
  /// That of the binary operator that comes next, or 0.
  [[nodiscard]] int precedence() const {
    const auto sees_any = [&](std::initializer_list<std::string_view> words) {
      return std::ranges::any_of(words, [&](std::string_view word) { return sees(word); });
    };
    if (sees_any({"or", "and"})) return sees("or") ? 1 : 2;
    if (sees_any({"==", "!=", "<", ">", "<=", ">=", "in"}) || (sees("not") && sees("in", 1))) return 4;
    if (sees_any({"+", "-", "~"})) return sees("~") ? 6 : 5;
    return sees_any({"*", "/", "//", "%"}) ? 7 : 0;
  }

  Node unary() {
    if (!sees("-") && !sees("+")) return postfix(primary());
    const Level level(*this);
    const std::string sign = take();
    return make(Form::Unary, sign, unary());
  }

  Node postfix(Node node) {
    for (;;) {
      if (takes(".")) {
        Node key = next().type == Type::Number ? primary() : literal(Value(take_name()));
        node = sees("(") ? make(Form::Method, key.value.text(), std::move(node))
                         : make(Form::Item, "", std::move(node), std::move(key));
        if (node.form == Form::Method) arguments(node);
      } else if (takes("[")) {
        node = make(Form::Item, "", std::move(node), sees(":") ? literal(Value::none()) : expression());
        if (sees(":")) node.form = Form::Slice;
        while (node.form == Form::Slice && node.children.size() < 4)
          node.add(takes(":") && !sees(":") && !sees("]") ? expression() : literal(Value::none()));
        expect("]");
      } else {
        return node;
      }
    }
  }

  void arguments(Node& call) {
    expect("(");
    separated(")", [&] {
      call.names.push_back(sees("=", 1) ? take_name() : "");
      if (!call.names.back().empty()) take();
      call.add(expression());
    });
  }

  Node primary() {
    if (next().type == Type::String) {
      std::string text;
      while (next().type == Type::String) text += take();
      return literal(Value(text));
    }
    if (next().type == Type::Number) return literal(number(take()));
    if (takes("true") || takes("True")) return literal(Value(true));
    if (takes("false") || takes("False")) return literal(Value(false));
    if (takes("none") || takes("None")) return literal(Value::none());
    if (sees_name()) {
      Node node = make(sees("(", 1) ? Form::Call : Form::Name);
      node.name = take();
      if (node.form == Form::Call) arguments(node);
      return node;
    }
    if (!sees("(") && !sees("[") && !sees("{")) unexpected("a value");
    const std::string open = take();
    Node node = make(open == "{" ? Form::Dict : Form::List);
    bool is_tuple = open != "(";
    separated(open == "("   ? ")"
              : open == "[" ? "]"
                            : "}",
              [&] {
                node.add(expression());
                if (open == "{") expect(":"), node.add(expression());
                is_tuple = is_tuple || sees(",");
              });
    return is_tuple || node.children.empty() ? std::move(node) : std::move(node.children[0]);
  }

  static Value number(const std::string& text) {
    std::int64_t integer = 0;
    double real = 0;
    const char* const end = text.data() + text.size();
    if (const auto [last, error] = std::from_chars(text.data(), end, integer); last == end && error == std::errc())
      return Value(integer);
    // libc++ 19 has no from_chars for it.
    std::istringstream digits(text);
    digits.imbue(std::locale::classic());
    digits >> real;
    return Value(real);
  }

  std::vector<Token> tokens_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace slimgrad::lm::detail::jinja
