#pragma once

// tokenizer.json describes each stage as a component with a `type`, or as a Sequence of them.

#include <cstddef>
#include <string>
#include <vector>

#include "slimgrad/lm/detail/settings.hpp"

namespace slimgrad::lm::detail {

/// The components of one stage, in order. `list` is the key under which a Sequence has its own.
inline std::vector<Settings> components_of(const Settings& tokenizer, const std::string& stage,
                                           const std::string& list) {
  constexpr std::size_t most = 16;
  std::vector<Settings> all;
  if (tokenizer.has(stage)) all.push_back(tokenizer.child(stage));
  for (std::size_t i = 0; i < all.size();) {
    if (all[i].text("type") != "Sequence") {
      ++i;
      continue;
    }
    const Json& members = all[i].list(list);
    if (all.size() + members.size() > most + 1)
      tokenizer.refuse(text_of("has more than ", most, " components in its ", stage));
    auto place = all.erase(all.begin() + static_cast<std::ptrdiff_t>(i));
    for (const Json& member : members) place = all.emplace(place, member, tokenizer.file()) + 1;
  }
  return all;
}

[[noreturn]] inline void refuse_component(const Settings& component, const std::string& stage) {
  component.refuse(text_of("has the ", stage, " ", shown(component["type"]), ", which is not supported"));
}

/// When a Metaspace component puts its mark before a text: "always", "first" or "never". Older files have only a flag.
inline std::string prepend_scheme(const Settings& component) {
  return component.text("prepend_scheme", component.flag("add_prefix_space", true) ? "always" : "never");
}

/// The `pattern` of a component that can take only plain text.
inline std::string literal_pattern(const Settings& component) {
  std::string text = component.child("pattern").text("String");
  if (text.empty())
    component.refuse(
        text_of("has a ", component.text("type"), " whose pattern is not a String, which is not supported"));
  return text;
}

}  // namespace slimgrad::lm::detail
