#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/io/input_file.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad::detail::io {

using Json = nlohmann::json;

inline constexpr std::size_t most_json_bytes = 100'000'000;  // The limit of the safetensors library.
inline constexpr std::size_t most_json_depth = 8;

/// Checks the text's syntax, depth and duplicate keys before anything is built from it. The parser's own callback would
/// take quadratic time.
class JsonGuard final : public nlohmann::json_sax<Json> {
 public:
  std::string problem;

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_array(std::size_t count) override { return start_object(count); }
  bool end_array() override { return end_object(); }

  bool start_object(std::size_t /*count*/) override {
    keys_.emplace_back();
    return keys_.size() <= most_json_depth || stop(join({"is nested deeper than the limit of ", most_json_depth}));
  }

  bool end_object() override {
    keys_.pop_back();
    return true;
  }

  bool key(string_t& name) override {
    return keys_.back().insert(name).second || stop("has the name '" + name + "' twice");
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return stop(join({"is not valid JSON in UTF-8, at byte ", position}));
  }

 private:
  bool stop(std::string why) {
    problem = std::move(why);
    return false;
  }

  std::vector<std::set<std::string>> keys_;
};

/// `what` is the part of `file` that holds the text, which must be an object.
inline Json parse_object(const InputFile& file, std::string_view what, const std::string& text) {
  JsonGuard guard;
  if (!Json::sax_parse(text, &guard)) file.refuse("is damaged: its ", what, " ", guard.problem);
  Json object = Json::parse(text);
  if (!object.is_object()) file.refuse("is damaged: its ", what, " is not a JSON object");
  return object;
}

inline Json read_object(const InputFile& file, std::string_view what, std::uint64_t offset, std::uint64_t bytes) {
  if (bytes > most_json_bytes) {
    file.refuse("is refused: its ", what, " has ", Bytes{bytes}, " but the limit is ", Bytes{most_json_bytes});
  }
  return parse_object(file, what, file.text(offset, bytes));
}

/// The member called `name`, or a JSON null if `object` lacks it or is not an object.
inline const Json& member(const Json& object, const char* name) {
  const Json& none = process_wide<"JSON null", Json>();
  const auto found = object.find(name);
  return found == object.end() ? none : *found;
}

inline bool holds_strings(const Json& items) {
  return std::all_of(items.begin(), items.end(), [](const Json& item) { return item.is_string(); });
}

inline bool is_list_of_counts(const Json& list) {
  return list.is_array() &&
         std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_number_unsigned(); });
}

}  // namespace slimgrad::detail::io
