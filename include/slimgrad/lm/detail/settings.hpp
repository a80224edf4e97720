#pragma once

// The JSON files of a model's folder.

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/errors.hpp"

namespace slimgrad::lm::detail {

using Json = nlohmann::json;
using Path = std::filesystem::path;

inline bool exists_at(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

inline std::string read_file(const Path& path, std::size_t most_bytes = 100'000'000) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);
  if (error) fail<FileError>("'", path.string(), "' cannot be read: ", error.message());
  if (size > most_bytes) fail<FileError>("'", path.string(), "' has ", size, " bytes but the limit is ", most_bytes);
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), static_cast<std::streamsize>(size)))
    fail<FileError>("'", path.string(), "' cannot be read");
  if (text.starts_with("version https://git-lfs"))
    fail<FileError>("'", path.string(), "' is a Git LFS pointer; run git lfs pull to get the file itself");
  return text;
}

/// The object in a file. The limit on depth makes it safe to copy and print.
inline Json read_json(const Path& path) try {
  constexpr int most_depth = 32;
  Json json = Json::parse(read_file(path));
  if (!json.is_object()) fail<FileError>("'", path.string(), "' is not a JSON object");
  for (std::vector<std::pair<const Json*, int>> open{{&json, 1}}; !open.empty();) {
    const auto [parent, depth] = open.back();
    open.pop_back();
    if (depth > most_depth) fail<FileError>("'", path.string(), "' is nested more than ", most_depth, " deep");
    for (const Json& child : *parent) {
      if (child.is_structured()) open.emplace_back(&child, depth + 1);
    }
  }
  return json;
} catch (const Json::exception& error) {
  fail<FileError>("'", path.string(), "' is not valid JSON: ", std::string(error.what()).substr(0, 300));
}

inline Json read_json_if_there(const Path& path) { return exists_at(path) ? read_json(path) : Json::object(); }

inline std::string shown(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace).substr(0, 100);
}

/// Reads one JSON object, which must outlive it, with errors that name the file and the key. Null counts as missing.
class Settings {
 public:
  Settings(const Json& object, std::string file) : object_(&object), file_(std::move(file)) {}

  [[nodiscard]] const Json& json() const { return *object_; }
  [[nodiscard]] const std::string& file() const { return file_; }
  [[nodiscard]] bool has(const std::string& key) const { return !(*this)[key].is_null(); }

  const Json& operator[](const std::string& key) const {
    static const Json missing;
    const auto found = object_->find(key);
    return found == object_->end() ? missing : *found;
  }

  [[nodiscard]] Settings child(const std::string& key) const {
    if (has(key) && !(*this)[key].is_object()) refuse_value(key, "an object");
    return {(*this)[key], file_};
  }

  [[nodiscard]] const Json& list(const std::string& key) const {
    if (has(key) && !(*this)[key].is_array()) refuse_value(key, "a list");
    return (*this)[key];
  }

  [[nodiscard]] bool flag(const std::string& key, bool usual = false) const {
    if (has(key) && !(*this)[key].is_boolean()) refuse_value(key, "true or false");
    return has(key) ? (*this)[key].get<bool>() : usual;
  }

  [[nodiscard]] std::string text(const std::string& key, const std::string& usual = "") const {
    if (has(key) && !(*this)[key].is_string()) refuse_value(key, "a string");
    return has(key) ? (*this)[key].get<std::string>() : usual;
  }

  /// A number that is not negative.
  [[nodiscard]] double number(const std::string& key, double usual = 0) const {
    if (has(key) && (!(*this)[key].is_number() || (*this)[key].get<double>() < 0))
      refuse_value(key, "a number of at least 0");
    return has(key) ? (*this)[key].get<double>() : usual;
  }

  /// A whole number. Without `usual` it must be there.
  [[nodiscard]] Index count(const std::string& key, Index least = 1, Index usual = -1,
                            Index most = Index{1} << 30) const {
    const Json& found = (*this)[key];
    if (found.is_null() && usual >= 0) return usual;
    if (!found.is_number_integer() || found.get<Index>() < least || found.get<Index>() > most)
      refuse_value(key, text_of("a whole number from ", least, " to ", most));
    return found.get<Index>();
  }

  [[noreturn]] void refuse_value(const std::string& key, const std::string& wanted) const {
    refuse(text_of("has ", shown((*this)[key]), " for ", key, ", which must be ", wanted));
  }

  [[noreturn]] void refuse(const std::string& why) const { fail<FileError>("'", file_, "' ", why); }

 private:
  const Json* object_;
  std::string file_;
};

}  // namespace slimgrad::lm::detail
