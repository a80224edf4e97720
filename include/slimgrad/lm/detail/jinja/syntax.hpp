#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/value.hpp"

namespace slimgrad::lm::detail::jinja {

/// Each comment lists a node's children.
enum class Form : std::uint8_t {
  // Expressions. The arguments of a call each have an entry in `names`, which is empty for one without a keyword.
  Literal,
  Name,
  List,    // items
  Dict,    // a key, its value, and so on
  Item,    // object, key
  Slice,   // object, start, stop, step
  Call,    // arguments
  Method,  // object, arguments
  Filter,  // value, arguments
  Test,    // value, arguments
  Unary,   // operand
  Binary,  // left, right
  Choice,  // condition, if true, if false
  Text,    // a block, whose output it is
  // Statements.
  Block,         // statements
  Output,        // expression
  If,            // a condition, its block, and so on
  For,           // list, condition, block, block if empty; `names` are the variables
  Set,           // value; `names` are the variables
  SetAttribute,  // namespace, value
  Macro,         // block, then a default for each of `names`
  Break,
  Continue,
};

struct Node {
  Form form = Form::Literal;
  std::string name{};  // Of a variable, a function or an operator.
  Value value{};
  std::vector<std::string> names{};
  std::vector<Node> children{};
  int line = 0;
  int height = 0;

  void add(Node child) {
    height = std::max(height, child.height + 1);
    if (height > most_height) fail<TemplateError>("an expression is nested more than ", most_height, " deep");
    children.push_back(std::move(child));
  }
};

}  // namespace slimgrad::lm::detail::jinja
