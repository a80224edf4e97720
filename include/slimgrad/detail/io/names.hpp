#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/io/entry_points.hpp"
#include "slimgrad/detail/platform/file.hpp"

namespace slimgrad::detail::io {

/// A checkpoint keeps all but the weights under names that start with this.
inline constexpr std::string_view reserved = "slimgrad/";

/// Whether any pattern matches. A pattern is the whole name or its last dotted parts, and `*` stands for anything.
inline bool matches(const Patterns& patterns, const std::string& name) {
  return std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
    return matches_wildcards(pattern.c_str(), name.c_str()) ||
           matches_wildcards(("*." + pattern).c_str(), name.c_str());
  });
}

/// Throws if a pattern matches no field. A typo would otherwise go unnoticed: a square matrix loads either way round,
/// and a file may lack anything.
inline void check_patterns(std::string_view who, std::string_view option, const Patterns& patterns,
                           const Fields& fields) {
  for (const std::string& pattern : patterns) {
    if (std::any_of(fields.begin(), fields.end(), [&](const Field& field) { return matches({pattern}, field.name); }))
      continue;
    fail<ValueError>(who, ": the pattern '", pattern, "' of ", option, " matches none of the model's fields");
  }
}

/// Each pair in turn replaces its first match that starts a dotted part of the name.
inline std::string renamed(const Renames& renames, std::string name) {
  for (const auto& [from, to] : renames) {
    std::size_t at = name.find(from);
    while (at != std::string::npos && at > 0 && name[at - 1] != '.' && name[at] != '.') at = name.find(from, at + 1);
    if (at != std::string::npos) name.replace(at, from.size(), to);
  }
  return name;
}

/// Formats names as `'a', 'b', 'c' and 5 more`.
inline std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t most = 4;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i) text += join({i > 0 ? ", '" : "'", names[i], "'"});
  return names.size() > most ? join({text, " and ", names.size() - most, " more"}) : text;
}

}  // namespace slimgrad::detail::io
