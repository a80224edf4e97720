#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/filters.hpp"
#include "slimgrad/lm/detail/jinja/syntax.hpp"

namespace slimgrad::lm::detail::jinja {

using Variables = std::map<std::string, Value, std::less<>>;

/// Runs a parsed template once.
class Renderer {
 public:
  static std::string render(const Node& whole, Variables variables) {
    Renderer renderer(std::move(variables));
    try {
      return renderer.output_of(whole, renderer.globals_);
    } catch (const TemplateError& error) {
      fail<ValueError>("line ", renderer.line_, " of the chat template: ", error.what());
    }
  }

 private:
  /// Each turn of a loop and each call of a macro has its own variables.
  struct Scope {
    const Scope* outer;
    Variables variables{};
  };

  enum class Flow : std::uint8_t { Next, Break, Continue };

  /// Counts one operation in progress while it lives.
  struct Level {
    int& height;

    Level(Renderer& renderer, const Node& node) : height(renderer.height_) {
      renderer.line_ = node.line;
      renderer.steps_.charge(0);
      if (++height > most_height)
        fail<TemplateError>("its macros and expressions are nested more than ", most_height, " deep");
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --height; }
  };

  explicit Renderer(Variables variables) : globals_{nullptr, std::move(variables)} {}

  std::string output_of(const Node& block, Scope& scope) {
    std::string out;
    run(block, scope, out);
    return out;
  }

  Flow run(const Node& node, Scope& scope, std::string& out) {
    const Level level(*this, node);
    const std::vector<Node>& parts = node.children;
    if (node.form == Form::Break || node.form == Form::Continue)
      return node.form == Form::Break ? Flow::Break : Flow::Continue;
    for (std::size_t i = 0; node.form == Form::Block && i < parts.size(); ++i) {
      if (const Flow flow = run(parts[i], scope, out); flow != Flow::Next) return flow;
    }
    for (std::size_t i = 0; node.form == Form::If && i < parts.size(); i += 2) {
      if (evaluate(parts[i], scope)) return run(parts[i + 1], scope, out);
    }
    if (node.form == Form::For) loop(node, scope, out);
    if (node.form == Form::Output) print(evaluate(parts[0], scope), out);
    if (node.form == Form::Set) bind(node.names, evaluate(parts[0], scope), scope);
    if (node.form == Form::SetAttribute) set_attribute(node, scope);
    if (node.form == Form::Macro) scope.variables[node.name] = Value(node);
    return Flow::Next;
  }

  void print(const Value& value, std::string& out) {
    steps_.charge(value.weight());
    out += as_text(value);
    if (out.size() > most_bytes) fail<TemplateError>("the output is longer than the limit of ", most_bytes, " bytes");
  }

  void set_attribute(const Node& node, Scope& scope) {
    const Value target = evaluate(node.children[0], scope);
    steps_.charge(target.own_weight() / 8);
    target.set(node.name, evaluate(node.children[1], scope));
  }

  void bind(const std::vector<std::string>& names, const Value& value, Scope& scope) {
    steps_.charge(64 * names.size());
    if (names.size() > 1 && value.items().size() != names.size())
      fail<TemplateError>(value.items().size(), " values cannot be unpacked into ", names.size(), " names");
    for (std::size_t i = 0; i < names.size(); ++i)
      scope.variables[names[i]] = names.size() > 1 ? value.items()[i] : value;
  }

  void loop(const Node& node, Scope& scope, std::string& out) {
    const Value all = as_list(evaluate(node.children[0], scope), steps_);
    std::vector<Value> items;
    for (const Value& item : all.items()) {
      Scope inner{&scope};
      bind(node.names, item, inner);
      if (evaluate(node.children[1], inner)) items.push_back(item);
    }
    if (items.empty()) run(node.children[3], scope, out);
    for (std::int64_t i = 0; i < std::ssize(items); ++i) {
      Scope inner{&scope};
      bind(node.names, items[i], inner);
      steps_.charge(256);
      inner.variables["loop"] = loop_variable(items, i);
      if (run(node.children[2], inner, out) == Flow::Break) break;
    }
  }

  static Value loop_variable(const std::vector<Value>& items, std::int64_t i) {
    const std::int64_t size = std::ssize(items);
    return {{"length", "revindex", "revindex0", "previtem", "nextitem", "index", "index0", "first", "last"},
            {Value(size), Value(size - i), Value(size - i - 1), i > 0 ? items[i - 1] : Value(),
             i + 1 < size ? items[i + 1] : Value(), Value(i + 1), Value(i), Value(i == 0), Value(i + 1 == size)}};
  }

  static Value look_up(const std::string& name, const Scope* scope) {
    for (; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
    }
    // Templates ask whether this function is defined.
    return name == "strftime_now" ? Value(true) : Value();
  }

  Value evaluate(const Node& node, Scope& scope) {
    const Level level(*this, node);
    const std::vector<Node>& parts = node.children;
    if (node.form == Form::Literal) return node.value;
    if (node.form == Form::Name) return look_up(node.name, &scope);
    if (node.form == Form::Text) return Value(output_of(parts[0], scope));
    if (node.form == Form::Choice) return evaluate(parts[evaluate(parts[0], scope) ? 1 : 2], scope);
    if (node.form == Form::Binary && (node.name == "and" || node.name == "or")) {
      Value left = evaluate(parts[0], scope);
      return static_cast<bool>(left) == (node.name == "or") ? left : evaluate(parts[1], scope);
    }
    std::vector<Value> operands;
    operands.reserve(parts.size());
    for (const Node& part : parts) operands.push_back(evaluate(part, scope));
    line_ = node.line;
    Value result =
        node.form >= Form::Call && node.form <= Form::Test ? call(node, operands, scope) : apply(node, operands);
    if (node.form != Form::Item) steps_.charge(result.own_weight());
    return result;
  }

  Value apply(const Node& node, const std::vector<Value>& operands) {
    if (node.form == Form::List) return Value(operands);
    if (node.form == Form::Item) return item_of(operands[0], operands[1], steps_);
    if (node.form == Form::Slice) return slice_of(operands[0], operands[1], operands[2], operands[3], steps_);
    if (node.form == Form::Binary) return binary(node.name, operands[0], operands[1], steps_);
    if (node.form == Form::Unary)
      return node.name == "not" ? Value(!operands[0]) : arithmetic(node.name, Value(std::int64_t{0}), operands[0]);
    std::vector<std::string> keys;
    std::vector<Value> items;
    for (std::size_t i = 0; i < operands.size(); i += 2) {
      steps_.charge(operands[i].own_weight());
      keys.push_back(operands[i].text());
      items.push_back(operands[i + 1]);
    }
    return {std::move(keys), std::move(items)};
  }

  Value call(const Node& node, const std::vector<Value>& operands, const Scope& scope) {
    if (node.names.size() > 32) fail<TemplateError>("a call has more than 32 arguments");
    Arguments given;
    for (std::size_t i = 0; i < node.names.size(); ++i) {
      if (!node.names[i].empty()) given.keywords.push_back(node.names[i]);
      (node.names[i].empty() ? given.positional : given.named)
          .push_back(operands[operands.size() - node.names.size() + i]);
    }
    if (node.form == Form::Method) return method(node.name, operands[0], given, steps_);
    if (node.form == Form::Filter) return filtered(node.name, operands[0], given, steps_);
    if (node.form == Form::Test) return Value(passes(node.name, operands[0], given.get(0), steps_));
    const Value found = look_up(node.name, &scope);
    if (!found.is(Kind::Macro)) return function(node.name, given, steps_);
    const Node& macro = found.macro();
    Scope inner{&globals_};
    for (std::size_t i = 0; i < macro.names.size(); ++i) {
      const Value argument = given.get(i, macro.names[i]);
      bind({macro.names[i]}, argument.is(Kind::Undefined) ? evaluate(macro.children[i + 1], inner) : argument, inner);
    }
    return Value(output_of(macro.children[0], inner));
  }

  Scope globals_;
  StepCounter steps_;
  int line_ = 1;
  int height_ = 0;
};

}  // namespace slimgrad::lm::detail::jinja
