#pragma once

#include <fstream>
#include <string>
#include <string_view>
#include <variant>

#include "slimgrad/lm/detail/settings.hpp"

namespace slimgrad::lm::detail {

inline bool is_gguf(const Path& path) {
  char start[4] = {};
  std::ifstream(path, std::ios::binary).read(start, sizeof(start));
  return std::string_view(start, sizeof(start)) == "GGUF";
}

/// The keys of a GGUF file that start with `prefix`, without it.
inline Json metadata_under(const io::Metadata& metadata, const std::string& prefix) {
  Json json = Json::object();
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(prefix))
      json[key.substr(prefix.size())] = std::visit([](const auto& held) { return Json(held); }, value);
  }
  return json;
}

}  // namespace slimgrad::lm::detail
