#pragma once

// Values from JSON, and to text as Python prints them. Dicts keep their order.

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/value.hpp"
#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail::jinja {

class ValueBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  Value result;

  bool null() override { return add(Value::none()); }
  bool boolean(bool truth) override { return add(Value(truth)); }
  bool number_integer(number_integer_t number) override { return add(Value(number)); }
  bool number_unsigned(number_unsigned_t number) override {
    return add(std::in_range<std::int64_t>(number) ? Value(static_cast<std::int64_t>(number))
                                                   : Value(static_cast<double>(number)));
  }
  bool number_float(number_float_t number, const string_t& text) override { return add(Value::spelt(number, text)); }
  bool string(string_t& text) override { return add(Value(std::move(text))); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool key(string_t& name) override { return open_.back().keys.push_back(std::move(name)), true; }
  bool end_object() override { return close(Value(std::move(open_.back().keys), std::move(open_.back().items))); }
  bool end_array() override { return close(Value(std::move(open_.back().items))); }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view said = error.what();
    const std::size_t cause = said.find(" - ");
    fail<TemplateError>("it is not valid JSON: ",
                        utf8_of(utf16_of(said.substr(cause == std::string::npos ? 0 : cause + 3, 160))));
  }

 private:
  struct Open {
    std::vector<std::string> keys;
    std::vector<Value> items;
  };

  bool open() {
    if (std::ssize(open_) == most_depth) fail<TemplateError>("it is nested more than ", most_depth, " deep");
    return open_.emplace_back(), true;
  }

  bool close(Value value) { return open_.pop_back(), add(std::move(value)); }

  bool add(Value value) {
    if (open_.empty()) return result = std::move(value), true;
    if (++count_ > most_bytes / sizeof(Value)) fail<TemplateError>("it has more than ", count_ - 1, " values");
    return open_.back().items.push_back(std::move(value)), true;
  }

  std::vector<Open> open_;
  std::size_t count_ = 0;
};

inline Value parse_json(std::string_view text) {
  ValueBuilder builder;
  nlohmann::json::sax_parse(text, &builder);
  return builder.result;
}

/// How lists and dicts are written. The default is Python's `repr`.
struct Style {
  bool is_json = false;
  bool ascii = false;
  bool sorts = false;
  Index indent = -1;
  std::string comma = ", ";
  std::string colon = ": ";
};

inline std::string in_quotes(const std::string& text, const Style& style) {
  if (style.is_json) return nlohmann::json(text).dump(-1, ' ', style.ascii, nlohmann::json::error_handler_t::replace);
  const char quote = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  std::string result(1, quote);
  for (const char c : text) {
    const std::size_t named = std::string_view("\n\r\t").find(c);
    if (c == quote || c == '\\' || named != std::string::npos) result += '\\';
    result += named != std::string::npos ? "nrt"[named] : c;
  }
  return result + quote;
}

inline void write(std::string& out, const Value& value, const Style& style, Index level = 0) {
  if (out.size() > most_bytes) fail<TemplateError>("a value is larger than the limit of ", most_bytes, " bytes");
  if (value.is(Kind::None)) {
    out += style.is_json ? "null" : "None";
  } else if (value.is(Kind::Boolean)) {
    out += style.is_json ? (value ? "true" : "false") : (value ? "True" : "False");
  } else if (value.is_number()) {
    out += value.is_whole() ? std::to_string(value.integer()) : nlohmann::json(value.real()).dump();
  } else if (value.is(Kind::String)) {
    out += in_quotes(value.text(), style);
  } else {
    const bool is_dict = value.is(Kind::Dict);
    value.require(is_dict || value.is(Kind::List), "a value that can be printed");
    const auto break_line = [&](Index depth) {
      if (style.indent >= 0 && value) out.append("\n").append(style.indent * depth, ' ');
    };
    const auto sorted = is_dict && style.sorts ? value.sorted_entries() : std::vector<std::pair<std::string, Value>>();
    out += is_dict ? '{' : '[';
    for (std::size_t i = 0; i < value.items().size(); ++i) {
      if (i > 0) out += style.comma;
      break_line(level + 1);
      if (is_dict) out += in_quotes(sorted.empty() ? value.keys()[i] : sorted[i].first, style) + style.colon;
      write(out, sorted.empty() ? value.items()[i] : sorted[i].second, style, level + 1);
    }
    break_line(level);
    out += is_dict ? '}' : ']';
  }
}

/// Python's `str`. An undefined value gives nothing.
inline std::string as_text(const Value& value) {
  if (value.is(Kind::String)) return value.text();
  std::string text;
  if (!value.is(Kind::Undefined)) write(text, value, {});
  return text;
}

/// What a loop sees: a list's items, a dict's keys, a string's characters, or nothing for an undefined value.
inline Value as_list(const Value& value, StepCounter& steps) {
  if (value.is(Kind::List)) return value;
  steps.charge(value.own_weight() * (value.is(Kind::String) ? 64 : 2));
  std::vector<Value> items;
  if (value.is(Kind::Dict)) {
    for (const std::string& key : value.keys()) items.emplace_back(key);
  } else if (!value.is(Kind::Undefined)) {
    value.require(value.is(Kind::String), "a list, a dict or a string");
    for (std::size_t at = 0, begin = 0; at < value.text().size(); begin = at) {
      next_character(value.text(), at);
      items.emplace_back(value.text().substr(begin, at - begin));
    }
  }
  Value list(std::move(items));
  steps.charge(list.weight());
  return list;
}

}  // namespace slimgrad::lm::detail::jinja
