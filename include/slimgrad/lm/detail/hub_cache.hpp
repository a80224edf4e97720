#pragma once

// The folder in which Hugging Face's libraries keep the models that they have fetched.

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "slimgrad/lm/detail/settings.hpp"
#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail {

inline std::string environment(const char* name, const std::string& usual = "") {
  const char* const value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : usual;
}

inline Path hub_home() {
  return environment("HF_HOME", environment("XDG_CACHE_HOME", environment("HOME") + "/.cache") + "/huggingface");
}

/// Whether it is letters, digits and `-_.`, and so safe as one part of a path or a URL.
inline bool is_plain_name(std::string_view name) {
  const auto is_plain = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '-' || c == '_' ||
           c == '.';
  };
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, is_plain);
}

/// Whether it has the form `owner/model`, and is no file or folder.
inline bool is_hub_name(const std::string& name) {
  const std::size_t slash = name.find('/');
  return slash != std::string::npos && is_plain_name(name.substr(0, slash)) && is_plain_name(name.substr(slash + 1)) &&
         !exists_at(name);
}

inline Path hub_folder(const std::string& name) {
  return Path(environment("HF_HUB_CACHE", hub_home() / "hub")) / ("models--" + replaced(name, "/", "--"));
}

/// The files of a model's main branch, or an empty path if the cache has none.
inline Path cached_snapshot(const std::string& name) {
  const Path main = hub_folder(name) / "refs" / "main";
  const std::string commit(exists_at(main) ? trimmed(read_file(main, 256)) : "");
  const Path snapshot = hub_folder(name) / "snapshots" / commit;
  return is_plain_name(commit) && exists_at(snapshot) ? snapshot : Path();
}

/// The path itself if it exists, or else the cached model of that name.
inline Path locate(const Path& name) {
  if (exists_at(name)) return name;
  if (!is_hub_name(name)) fail<FileError>("'", name.string(), "' is no file or folder");
  Path snapshot = cached_snapshot(name);
  if (snapshot.empty())
    fail<FileError>("'", name.string(), "' is no file or folder, and is not in the Hugging Face cache");
  return snapshot;
}

}  // namespace slimgrad::lm::detail
