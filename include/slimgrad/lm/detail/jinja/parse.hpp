#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/parse_expression.hpp"

namespace slimgrad::lm::detail::jinja {

/// Parses Jinja's statements. There is none that reads a file.
class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Node run() {
    Node whole = block();
    if (next().type != Type::End) unexpected("a statement");
    return whole;
  }

 private:
  /// Up to the word that starts a tag such as `else` or `endif`.
  Node block() {
    const Level level(*this);
    Node node = make(Form::Block);
    while (next().type != Type::End) {
      const Type type = next().type;
      const std::string& text = take();
      if (type == Type::Text) {
        node.add(make(Form::Output, "", literal(Value(text))));
      } else if (type == Type::Output) {
        node.add(make(Form::Output, "", expression()));
        close();
      } else if (sees("else") || sees("elif") || next().text.starts_with("end")) {
        break;
      } else {
        node.add(statement());
        close();
      }
    }
    return node;
  }

  void close() {
    if (next().type != Type::Close) unexpected("the end of the tag");
    take();
  }

  Node body() { return close(), block(); }

  Node statement() {
    Node node = make(Form::Block);
    const std::string word = take_name();
    if (word == "break" || word == "continue") return make(word == "break" ? Form::Break : Form::Continue);
    if (word == "set") return assignment();
    if (word == "if") {
      node.form = Form::If;
      do {
        node.add(operators());
        node.add(body());
      } while (takes("elif"));
      if (takes("else")) node.add(literal(Value(true))), node.add(body());
    } else if (word == "for") {
      node.form = Form::For;
      variables(node);
      expect("in");
      node.add(operators());
      node.add(takes("if") ? expression() : literal(Value(true)));
      node.add(body());
      node.add(takes("else") ? body() : make(Form::Block));
    } else if (word == "macro") {
      node = macro();
    } else if (word == "generation") {  // transformers marks answers so. They are found without it.
      node = body();
    } else {
      fail<TemplateError>("the statement '", word, "' is not supported");
    }
    expect("end" + word);
    return node;
  }

  void variables(Node& node) {
    const bool has_brackets = takes("(");
    do node.names.push_back(take_name());
    while (takes(","));
    if (has_brackets) expect(")");
  }

  Node assignment() {
    Node node = make(sees(".", 1) ? Form::SetAttribute : Form::Set);
    if (node.form == Form::SetAttribute) {
      node.add(make(Form::Name, take_name()));
      take();
      node.name = take_name();
    } else {
      variables(node);
    }
    if (takes("=")) return node.add(expression()), node;
    node.add(make(Form::Text, "", body()));
    expect("endset");
    return node;
  }

  Node macro() {
    Node node = make(Form::Macro, take_name(), make(Form::Block));
    expect("(");
    separated(")", [&] {
      node.names.push_back(take_name());
      node.add(takes("=") ? expression() : literal({}));
    });
    node.add(body());
    node.children[0] = std::move(node.children.back());
    node.children.pop_back();
    return node;
  }
};

/// Throws ValueError, with the line.
inline Node parse(std::string_view source) {
  if (source.size() > most_source_bytes)
    fail<ValueError>("the chat template has ", source.size(), " bytes but the limit is ", most_source_bytes);
  if (!is_utf8(source)) fail<ValueError>("the chat template is not UTF-8");
  Lexer lexer(source);
  std::vector<Token> tokens;
  try {
    tokens = lexer.run();
  } catch (const TemplateError& error) {
    fail<ValueError>("line ", lexer.line, " of the chat template: ", error.what());
  }
  Parser parser(std::move(tokens));
  try {
    return parser.run();
  } catch (const TemplateError& error) {
    fail<ValueError>("line ", parser.line(), " of the chat template: ", error.what());
  }
}

}  // namespace slimgrad::lm::detail::jinja
