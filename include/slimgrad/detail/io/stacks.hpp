#pragma once

// A file may number the members of a list, such as experts, that the model holds in one tensor.

#include <charconv>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "slimgrad/detail/io/entry.hpp"

namespace slimgrad::detail::io {

/// Where the number goes in a name that has one of the `lists` as a part.
inline std::optional<std::size_t> place_of_number(const std::vector<std::string>& lists, const std::string& name) {
  for (const std::string& list : lists) {
    const std::size_t at = ("." + name).find("." + list + ".");
    if (at != std::string::npos) return at + list.size() + 1;
  }
  return std::nullopt;
}

/// Replaces the numbered entries among `offered` with stacks of them, which `stacks` keeps.
inline void stack_entries(const std::vector<std::string>& lists, std::map<std::string, const Entry*>& offered,
                          std::deque<Entry>& stacks) {
  std::map<std::string, std::map<std::size_t, const Entry*>> members;
  for (auto each = offered.begin(); each != offered.end();) {
    const std::string& name = each->first;
    const std::size_t at = place_of_number(lists, name).value_or(name.size());
    std::size_t number = 0;
    const auto [end, error] = std::from_chars(name.data() + at, name.data() + name.size(), number);
    const bool is_member = error == std::errc() && *end == '.' && !each->second->base &&
                           members[name.substr(0, at) + (end + 1)].emplace(number, each->second).second;
    each = is_member ? offered.erase(each) : std::next(each);
  }
  for (const auto& [name, parts] : members) {
    Entry& stack = stacks.emplace_back(*parts.begin()->second);
    for (const auto& [number, part] : parts) {
      if (number != stack.parts.size())
        part->file->refuse("has '", part->name, "' but not number ", stack.parts.size());
      if (part->format != stack.format || part->lengths != stack.lengths)
        part->file->refuse("has '", part->name, "' and '", stack.name, "' with different types or shapes");
      stack.parts.push_back(*part);
    }
    stack.lengths.insert(stack.lengths.begin(), parts.size());
    if (!offered.emplace(name, &stack).second) stack.file->refuse("has both '", name, "' and '", stack.name, "'");
  }
}

/// What `source` has at one position of its first axis.
inline CopySource member_of(const CopySource& source, Index number) {
  const Shape shape(std::vector<Index>(source.shape.begin() + 1, source.shape.end()));
  const std::size_t start = source.encoding->bytes(number * shape.elements());
  return {source.encoding, shape, [whole = source.fetch, start](std::size_t offset, std::size_t bytes, char* to) {
            whole(start + offset, bytes, to);
          }};
}

}  // namespace slimgrad::detail::io
