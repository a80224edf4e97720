#pragma once

// The methods of Python's strings and dicts that templates use, and the global functions.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/operators.hpp"

namespace slimgrad::lm::detail::jinja {

struct Arguments {
  std::vector<Value> positional{};
  std::vector<std::string> keywords{};
  std::vector<Value> named{};

  /// Undefined if it was not given.
  [[nodiscard]] Value get(std::size_t position, std::string_view keyword = {}) const {
    const auto found = std::ranges::find(keywords, keyword);
    if (found != keywords.end()) return named[found - keywords.begin()];
    return position < positional.size() ? positional[position] : Value();
  }
};

inline bool is_python_space(UChar32 character) {
  return is_space(character) || (character >= 0x1C && character <= 0x1F);
}

inline Value joined(const Value& items, const std::string& between, StepCounter& steps) {
  const Value list = as_list(items, steps);
  steps.charge(list.weight() + list.items().size() * between.size());
  std::string text;
  for (const Value& item : list.items()) text.append(&item == list.items().data() ? "" : between).append(as_text(item));
  return Value(std::move(text));
}

inline Value split(std::string_view text, const Value& separator, std::int64_t most, StepCounter& steps) {
  std::vector<Value> parts;
  const bool by_space = separator.is_missing();
  if (!by_space && !separator) fail<TemplateError>("split has an empty separator");
  for (;; --most) {
    steps.charge(64);
    if (by_space) text = stripped(text, true, false, is_python_space);
    if (by_space && text.empty()) break;
    const auto is_word = [](UChar32 c) { return !is_python_space(c); };
    const std::size_t end = most == 0  ? text.size()
                            : by_space ? text.size() - stripped(text, true, false, is_word).size()
                                       : find_text(text, separator.text());
    parts.emplace_back(text.substr(0, end));
    if (end >= text.size()) break;
    text.remove_prefix(end + (by_space ? 0 : separator.text().size()));
  }
  return Value(std::move(parts));
}

inline std::string capitalized(const std::string& text, bool each_word) {
  std::string result;
  bool starts = true;
  for (std::size_t at = 0; at < text.size();) {
    const UChar32 letter = next_character(text, at);
    result += utf8_of(starts ? u_totitle(letter) : u_tolower(letter));
    starts = each_word && u_isalpha(letter) == 0;
  }
  return result;
}

inline Value string_method(std::string_view name, const std::string& text, const Arguments& given, StepCounter& steps) {
  const Value first = given.get(0, "sep");
  steps.charge(text.size() + first.weight());
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    std::set<UChar32> letters;
    for (std::size_t at = 0; !first.is_missing() && at < first.text().size();)
      letters.insert(next_character(first.text(), at));
    return Value(stripped(text, name != "rstrip", name != "lstrip",
                          [&](UChar32 c) { return first.is_missing() ? is_python_space(c) : letters.contains(c); }));
  }
  if (name == "startswith" || name == "endswith") {
    const auto fits = [&](const Value& part) {
      return name == "startswith" ? text.starts_with(part.text()) : text.ends_with(part.text());
    };
    return Value(first.is(Kind::List) ? std::ranges::any_of(first.items(), fits) : fits(first));
  }
  if (name == "split")
    return split(text, first,
                 given.get(1, "maxsplit").is_missing() ? -1 : std::max<Index>(-1, given.get(1, "maxsplit").integer()),
                 steps);
  if (name == "join") return joined(first, text, steps);
  if (name == "replace") {
    if (!first) fail<TemplateError>("replace has nothing to look for");
    const Value most = given.get(2, "count");
    return joined(split(text, first, most.is_missing() ? -1 : std::max<Index>(-1, most.integer()), steps),
                  as_text(given.get(1)), steps);
  }
  steps.charge(16 * text.size());
  if (name == "lower" || name == "upper") return Value(name == "lower" ? lower_case(text) : upper_case(text));
  if (name == "title" || name == "capitalize") return Value(capitalized(text, name == "title"));
  fail<TemplateError>("the method '", name, "' of a string is not supported");
}

inline Value method(std::string_view name, const Value& object, const Arguments& given, StepCounter& steps) {
  if (object.is(Kind::String)) return string_method(name, object.text(), given, steps);
  if (name != "get" && name != "keys" && name != "values" && name != "items") {
    if (object.is_missing()) object.require(false, "a string or a dict");
    fail<TemplateError>("the method '", name, "' is not supported");
  }
  const std::vector<std::string>& keys = object.keys();
  if (name == "get") {
    const Value found = item_of(object, given.get(0), steps);
    return !found.is(Kind::Undefined) ? found : given.positional.size() > 1 ? given.get(1) : Value::none();
  }
  const Value names = as_list(object, steps);
  if (name != "items") return name == "keys" ? names : Value(object.items());
  std::vector<Value> pairs;
  pairs.reserve(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) pairs.emplace_back(std::vector{names.items()[i], object.items()[i]});
  return Value(std::move(pairs));
}

inline Value function(std::string_view name, const Arguments& given, StepCounter& steps) {
  if (name == "raise_exception")  // Not a TemplateError: the fault is the messages', so it gets no line number.
    fail<ValueError>("the chat template refuses these messages: ", as_text(given.get(0)).substr(0, 300));
  if (name == "namespace" || name == "dict")
    return {given.keywords, given.named, name == "dict" ? Kind::Dict : Kind::Namespace};
  if (name == "strftime_now") {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    char text[256];
    return Value(std::string_view(
        text, std::strftime(text, sizeof(text), given.get(0).text().substr(0, 64).c_str(), localtime_r(&now, &local))));
  }
  if (name != "range") fail<TemplateError>("the function '", name, "' is not supported");
  const bool has_start = given.positional.size() > 1;
  const std::int64_t end = given.get(has_start ? 1 : 0).integer();
  const Value step = given.positional.size() > 2 ? given.get(2) : Value(std::int64_t{1});
  if (step.integer() == 0) fail<TemplateError>("range has a step of 0");
  std::vector<Value> numbers;
  for (Value i(has_start ? given.get(0).integer() : 0); step.integer() > 0 ? i.integer() < end : i.integer() > end;
       i = arithmetic("+", i, step)) {
    if (numbers.size() == 100'000) fail<TemplateError>("range has more than 100,000 numbers");
    steps.charge(0);
    numbers.push_back(i);
  }
  return Value(std::move(numbers));
}

}  // namespace slimgrad::lm::detail::jinja
