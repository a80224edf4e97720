#pragma once

#include <concepts>
#include <ostream>
#include <slimgrad/io.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace slimgrad::lm::detail {

template <class T>
concept Printable = requires(std::ostream& out, const T& value) { out << value; };

template <Printable... Parts>
std::string text_of(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <std::derived_from<Error> E, Printable... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw E(text_of(parts...));
}

/// `'a', 'b', 'c'`, cut short if it is long.
inline std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) {
    if (text.size() > 300) return text + " and more";
    text += (text.empty() ? "'" : ", '") + name.substr(0, 60) + "'";
  }
  return text;
}

}  // namespace slimgrad::lm::detail
