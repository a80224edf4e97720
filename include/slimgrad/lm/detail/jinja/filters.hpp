#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/methods.hpp"

namespace slimgrad::lm::detail::jinja {

/// transformers' `tojson`, which is Python's json.dumps and escapes no HTML.
inline Value to_json(const Value& value, const Arguments& given) {
  const Value indent = given.get(1, "indent");
  Style style{.is_json = true,
              .ascii = static_cast<bool>(given.get(0, "ensure_ascii")),
              .sorts = static_cast<bool>(given.get(3, "sort_keys"))};
  if (!indent.is_missing()) style.indent = std::clamp<Index>(indent.integer(), 0, 64), style.comma = ",";
  if (const Value separators = given.get(2, "separators"); separators && separators.items().size() == 2)
    style.comma = separators.items()[0].text(), style.colon = separators.items()[1].text();
  std::string text;
  write(text, value, style);
  return Value(std::move(text));
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
inline Value selected(std::string_view name, const Value& list, const Arguments& given, StepCounter& steps) {
  const std::size_t test = name.ends_with("attr") ? 1 : 0;
  std::vector<Value> kept;
  for (const Value& item : list.items()) {
    const Value seen = test == 1 ? item_of(item, given.get(0), steps) : item;
    const bool holds = given.positional.size() > test ? passes(given.get(test).text(), seen, given.get(test + 1), steps)
                                                      : static_cast<bool>(seen);
    if (holds == name.starts_with("select")) kept.push_back(item);
  }
  return Value(std::move(kept));
}

inline Value to_integer(const Value& value, const Value& otherwise) {
  std::int64_t number = otherwise.is_missing() ? 0 : otherwise.integer();
  if (value.is_whole()) number = value.integer();
  if (value.is(Kind::Float) && std::abs(value.real()) < 0x1p62) number = static_cast<std::int64_t>(value.real());
  const std::string_view text = value.is(Kind::String) ? trimmed(value.text()) : "";
  std::from_chars(text.data(), text.data() + text.size(), number);
  return Value(number);
}

inline Value indented(const Value& value, const Arguments& given, StepCounter& steps) {
  const Value width = given.get(0, "width");
  const std::string margin =
      width.is(Kind::String) ? width.text()
                             : std::string(width.is_missing() ? 4 : std::clamp<Index>(width.integer(), 0, 256), ' ');
  const Value lines = split(value.text(), Value(std::string("\n")), -1, steps);
  steps.charge(lines.items().size() * margin.size());
  std::string text = given.get(1, "first") ? margin : "";
  for (const Value& line : lines.items())
    text.append(&line == lines.items().data()   ? ""
                : line || given.get(2, "blank") ? "\n" + margin
                                                : "\n")
        .append(line.text());
  return Value(std::move(text));
}

/// `value | name(given)`.
inline Value filtered(std::string_view name, const Value& value, const Arguments& given, StepCounter& steps) {
  if (name == "safe") return value;
  if (name == "default" || name == "d")
    return value.is(Kind::Undefined) || (given.get(1, "boolean") && !value)
               ? Value(given.positional.empty() ? Value(std::string()) : given.get(0))
               : value;
  if (name == "length" || name == "count") {
    if (!value.is(Kind::String)) return Value(std::int64_t{value.is(Kind::Undefined) ? 0 : std::ssize(value.items())});
    steps.charge(value.own_weight());
    return Value(std::int64_t{std::ssize(value.text()) - std::ranges::count_if(value.text(), is_continuation)});
  }
  if (name == "items") return value.is(Kind::Undefined) ? as_list(value, steps) : method(name, value, {}, steps);
  if ((name == "join" && !given.get(1, "attribute").is_missing()) ||
      (name == "map" && given.positional.empty() && !given.get(1, "default").is_missing()))
    fail<TemplateError>("the filter '", name, "' is not supported with ",
                        name == "join" ? "an attribute" : "a default");
  if (name == "join") return joined(value, as_text(given.get(0, "d")), steps);
  if (name == "list") return as_list(value, steps);
  if (name == "first" || name == "last")
    return item_of(as_list(value, steps), Value(std::int64_t{name == "first" ? 0 : -1}), steps);
  if (name == "reverse") return slice_of(value, {}, {}, Value(std::int64_t{-1}), steps);

  steps.charge(value.weight() * (value.is(Kind::String) ? 1 : 2));
  if (name == "tojson") return to_json(value, given);
  if (name == "string") return Value(as_text(value));
  if (name == "int") return to_integer(value, given.get(0, "default"));
  if (name == "indent") return indented(value, given, steps);
  if (name == "trim" || name == "lower" || name == "upper" || name == "capitalize" || name == "title" ||
      name == "replace")
    return string_method(name == "trim" ? "strip" : name, as_text(value), given, steps);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return selected(name, as_list(value ? value : Value(), steps), given, steps);
  std::vector<Value> items;
  if (name == "dictsort") {
    auto entries = value.sorted_entries();
    for (auto& [key, item] : entries) item = Value(std::vector{Value(key), item}), key = lower_case(key);
    std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    for (const auto& entry : entries) steps.charge(512), items.push_back(entry.second);
    return Value(std::move(items));
  }
  if (name != "map") fail<TemplateError>("the filter '", name.substr(0, 40), "' is not supported");
  const Value list = as_list(value ? value : Value(), steps);
  for (const Value& item : list.items()) {
    items.push_back(
        given.positional.empty()
            ? item_of(item, given.get(0, "attribute"), steps)
            : filtered(given.get(0).text(), item, {{given.positional.begin() + 1, given.positional.end()}}, steps));
    steps.charge(items.back().own_weight() + given.positional.size() * sizeof(Value));
  }
  return Value(std::move(items));
}

}  // namespace slimgrad::lm::detail::jinja
