#pragma once

// Numbers and users' names, made fit for each format.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>

#include "slimgrad/detail/core/errors.hpp"

namespace slimgrad::detail::profile {

/// Formats with a decimal point, whatever the locale.
inline std::string fixed(double value, int decimals) {
  char digits[64];
  return {digits, std::to_chars(digits, digits + sizeof(digits), value, std::chars_format::fixed, decimals).ptr};
}

inline std::string size_text(std::size_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  const char* units[] = {" KiB", " MiB", " GiB"};
  double value = static_cast<double>(bytes) / 1024;
  int unit = 0;
  for (; value >= (unit == 0 ? 1024 : 10'240) && unit < 2; ++unit) value /= 1024;
  return fixed(value, 1) + units[unit];
}

inline std::string time_text(double seconds) {
  if (seconds >= 1) return fixed(seconds, 2) + " s";
  return seconds >= 1e-3 ? fixed(seconds * 1e3, 1) + " ms" : fixed(seconds * 1e6, 0) + " us";
}

/// The length in bytes of the first character, or 0 if it is not UTF-8 or XML forbids it.
inline std::size_t character_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return 1;
  const std::size_t length = first >= 0xF0 ? 4 : first >= 0xE0 ? 3 : 2;
  if (first < 0xC2 || first > 0xF4 || length > text.size()) return 0;
  char32_t code = first & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3F);
  }
  const bool overlong = code < (length == 4 ? 0x10000U : length == 3 ? 0x800U : 0x80U);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return overlong || surrogate || code == 0xFFFE || code == 0xFFFF || code > 0x10FFFF ? 0 : length;
}

/// Valid UTF-8 on one line: a control character becomes a space, and a stray byte U+FFFD.
inline std::string readable(std::string_view text) {
  std::string result;
  for (std::size_t length = 0; !text.empty(); text.remove_prefix(std::max<std::size_t>(length, 1))) {
    length = character_length(text);
    const bool control = static_cast<unsigned char>(text[0]) < 0x20 || text[0] == 0x7F ||
                         (length == 2 && text.substr(0, 2) < "\xC2\xA0");
    result += length == 0 ? "\xEF\xBF\xBD" : control ? " " : text.substr(0, length);
  }
  return result;
}

inline std::size_t character_count(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

/// Escapes a string for the text and attributes of HTML and SVG.
inline std::string markup(std::string_view text) {
  std::string result;
  for (const char byte : readable(text)) {
    const bool special = std::string_view("<>&\"'").find(byte) != std::string_view::npos;
    result += special ? "&#" + std::to_string(byte) + ";" : std::string(1, byte);
  }
  return result;
}

/// A JSON string, which is also safe inside a script element.
inline std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char byte : readable(text)) {
    if (byte == '"' || byte == '\\') result += '\\';
    result += byte == '<' ? std::string("\\u003c") : std::string(1, byte);
  }
  return result + '"';
}

}  // namespace slimgrad::detail::profile
