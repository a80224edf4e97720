#pragma once

// Jinja's operators, indexing and tests.

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/convert.hpp"

namespace slimgrad::lm::detail::jinja {

inline bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::String)) return find_text(whole.text(), part.text()) != std::string::npos;
  if (whole.is(Kind::Dict)) return part.is(Kind::String) && std::ranges::count(whole.keys(), part.text()) > 0;
  return !whole.is(Kind::Undefined) &&
         std::find(whole.items().begin(), whole.items().end(), part) != whole.items().end();
}

inline Value arithmetic(std::string_view op, const Value& a, const Value& b) {
  if (op[0] == '/' || op == "%") {
    if (b.real() == 0) fail<TemplateError>("it divides by zero");
    if (op == "/") return Value(a.real() / b.real());
  }
  if (!a.is_whole() || !b.is_whole()) {
    const double x = a.real();
    const double y = b.real();
    return Value(op == "+"    ? x + y
                 : op == "-"  ? x - y
                 : op == "*"  ? x * y
                 : op == "//" ? std::floor(x / y)
                              : x - y * std::floor(x / y));
  }
  const std::int64_t x = a.integer();
  const std::int64_t y = b.integer();
  std::int64_t result = 0;
  const bool overflows = op == "+"   ? SLIMGRAD_OVERFLOWS(add, x, y, &result)
                         : op == "-" ? SLIMGRAD_OVERFLOWS(sub, x, y, &result)
                                     : SLIMGRAD_OVERFLOWS(mul, x, op == "*" || y == -1 ? y : 0, &result);
  if (overflows) fail<TemplateError>("a number does not fit in 64 bits");
  if (op != "//" && op != "%") return Value(result);
  const bool rounds_down = x % y != 0 && (x < 0) != (y < 0);
  return Value(op == "%" ? x % y + (rounds_down ? y : 0) : x / y - (rounds_down ? 1 : 0));
}

/// All but `and` and `or`.
inline Value binary(std::string_view op, const Value& a, const Value& b, StepCounter& steps) {
  if (op == "==" || op == "!=") return steps.charge(std::min(a.weight(), b.weight())), Value((a == b) == (op == "=="));
  if (op == "in" || op == "not in")
    return steps.charge(b.is(Kind::Dict) ? b.own_weight() : b.weight()), Value(contains(b, a) == (op == "in"));
  steps.charge(a.own_weight() + b.own_weight());
  if (op[0] == '<' || op[0] == '>') {
    const std::partial_ordering order =
        a.is(Kind::String) ? std::partial_ordering(a.text() <=> b.text()) : a.real() <=> b.real();
    return Value((op.size() == 2 && std::is_eq(order)) || (op[0] == '<' ? std::is_lt(order) : std::is_gt(order)));
  }
  if (op == "~") return steps.charge(a.weight() + b.weight()), Value(as_text(a) + as_text(b));
  if (op == "+" && a.is(Kind::String)) return Value(a.text() + b.text());
  if (op == "+" && a.is(Kind::List) && b.is(Kind::List)) {
    std::vector<Value> both = a.items();
    both.insert(both.end(), b.items().begin(), b.items().end());
    return Value(std::move(both));
  }
  if (op == "*" && a.is(Kind::String)) {
    std::string text;
    for (std::int64_t i = 0; i < b.integer(); ++i) steps.charge(a.own_weight()), text += a.text();
    return Value(std::move(text));
  }
  return arithmetic(op, a, b);
}

/// `object[key]` and `object.key`.
inline Value item_of(const Value& object, const Value& key, StepCounter& steps) {
  if (object.is(Kind::Undefined))
    fail<TemplateError>("'", as_text(key).substr(0, 40), "' is looked up in an undefined value");
  if (key.is(Kind::String))
    return steps.charge(object.is(Kind::String) || object.is(Kind::List) ? 0 : object.own_weight() / 8),
           object[key.text()];
  if (!key.is_whole() || !(object.is(Kind::List) || object.is(Kind::String))) return {};
  const Value list = as_list(object, steps);
  const std::int64_t place = key.integer() + (key.integer() < 0 ? std::ssize(list.items()) : 0);
  return place >= 0 && place < std::ssize(list.items()) ? list.items()[place] : Value();
}

inline Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& stride,
                      StepCounter& steps) {
  object.require(object.is(Kind::List) || object.is(Kind::String), "a list or a string");
  steps.charge(4 * object.own_weight());
  std::vector<std::size_t> starts;  // Of a string's characters.
  for (std::size_t at = 0; object.is(Kind::String) && at < object.text().size(); next_character(object.text(), at))
    starts.push_back(at);
  const std::int64_t size = object.is(Kind::List) ? std::ssize(object.items()) : std::ssize(starts);
  starts.push_back(object.own_weight());
  const std::int64_t step = stride.is_missing() ? 1 : std::clamp(stride.integer(), -size - 1, size + 1);
  if (step == 0) fail<TemplateError>("a slice has a step of 0");
  const std::int64_t low = step > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.is_missing()) return is_low ? low : low + size;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, low + size);
  };
  std::vector<Value> items;
  std::string text;
  for (std::int64_t i = bound(start, step > 0), end = bound(stop, step < 0); step > 0 ? i < end : i > end; i += step)
    object.is(Kind::List) ? items.push_back(object.items()[i])
                          : void(text.append(object.text(), starts[i], starts[i + 1] - starts[i]));
  return object.is(Kind::List) ? Value(std::move(items)) : Value(std::move(text));
}

/// `value is name(other)`.
inline bool passes(std::string_view name, const Value& value, const Value& other, StepCounter& steps) {
  constexpr std::pair<std::string_view, Kind> kinds[] = {
      {"undefined", Kind::Undefined}, {"none", Kind::None},     {"boolean", Kind::Boolean}, {"integer", Kind::Integer},
      {"float", Kind::Float},         {"string", Kind::String}, {"mapping", Kind::Dict},    {"callable", Kind::Macro}};
  for (const auto& [known, kind] : kinds) {
    if (name == known) return value.is(kind);
  }
  constexpr std::pair<std::string_view, std::string_view> comparisons[] = {
      {"equalto", "=="}, {"eq", "=="}, {"ne", "!="}, {"lt", "<"},
      {"le", "<="},      {"gt", ">"},  {"ge", ">="}, {"in", "in"}};
  for (const auto& [known, op] : comparisons) {
    if (name == known || name == op) return static_cast<bool>(binary(op, value, other, steps));
  }
  if (name == "defined") return !value.is(Kind::Undefined);
  if (name == "number") return value.is_number();
  if (name == "true" || name == "false") return value.is(Kind::Boolean) && static_cast<bool>(value) == (name == "true");
  if (name == "iterable" || name == "sequence")
    return value.is(Kind::Undefined) || value.is(Kind::String) || value.is(Kind::List) || value.is(Kind::Dict);
  if (name == "odd" || name == "even") return (value.integer() % 2 != 0) == (name == "odd");
  fail<TemplateError>("the test '", name.substr(0, 40), "' is not supported");
}

}  // namespace slimgrad::lm::detail::jinja
