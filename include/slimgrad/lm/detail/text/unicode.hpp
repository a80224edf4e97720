#pragma once

// UTF-8 strings, through ICU.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <unicode/locid.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/ustring.h>
#include <unicode/utf8.h>

#include "slimgrad/lm/detail/errors.hpp"

namespace slimgrad::lm::detail {

inline icu::StringPiece piece_of(std::string_view text) {
  return {text.data(), static_cast<std::int32_t>(text.size())};
}

inline bool failed(UErrorCode status) { return U_FAILURE(status) != 0; }

inline bool is_utf8(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<std::int32_t>(text.size()), &status);
  return status != U_INVALID_CHAR_FOUND;
}

inline std::string utf8_of(const icu::UnicodeString& text) {
  std::string bytes;
  return text.toUTF8String(bytes);
}

inline std::string utf8_of(UChar32 character) { return utf8_of(icu::UnicodeString(character)); }

/// Bytes that are not UTF-8 become U+FFFD.
inline icu::UnicodeString utf16_of(std::string_view text) { return icu::UnicodeString::fromUTF8(piece_of(text)); }

/// The character at `at`, which moves past it. It is negative for bytes that are not UTF-8.
inline UChar32 next_character(std::string_view text, std::size_t& at) {
  UChar32 character = 0;
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  U8_NEXT(bytes, at, text.size(), character);  // NOLINT: ICU's macro
  return character;
}

inline bool is_continuation(char byte) { return U8_IS_TRAIL(byte); }

/// The character before `at`, which moves to its start.
inline UChar32 previous_character(std::string_view text, std::size_t& at) {
  const std::size_t end = at--;
  while (at > 0 && end - at < 4 && is_continuation(text[at])) --at;
  std::size_t start = at;
  return next_character(text.substr(0, end), start);
}

inline bool is_space(UChar32 character) { return u_isUWhiteSpace(character) != 0; }

/// Without the characters at its start, its end or both for which `drops` holds.
template <std::predicate<UChar32> Drops>
std::string_view stripped(std::string_view text, bool left, bool right, Drops drops) {
  for (std::size_t at = 0; left && !text.empty() && drops(next_character(text, at)); at = 0) text.remove_prefix(at);
  for (std::size_t at = text.size(); right && at > 0 && drops(previous_character(text, at));) text = text.substr(0, at);
  return text;
}

inline std::string_view trimmed(std::string_view text) { return stripped(text, true, true, is_space); }

inline std::string lower_case(std::string_view text) { return utf8_of(utf16_of(text).toLower(icu::Locale::getRoot())); }
inline std::string upper_case(std::string_view text) { return utf8_of(utf16_of(text).toUpper(icu::Locale::getRoot())); }

/// As string_view::find, but in linear time whatever the texts.
inline std::size_t find_text(std::string_view text, std::string_view part, std::size_t from = 0) {
  if (from > text.size()) return std::string::npos;
  if (part.empty() || text.empty()) return part.empty() ? from : std::string::npos;
  const void* const found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string::npos;
}

/// `from` must not be empty.
inline std::string replaced(std::string_view text, std::string_view from, std::string_view to, Index most = -1) {
  std::string result;
  std::size_t done = 0;
  for (std::size_t at = find_text(text, from); at != std::string::npos && most-- != 0;
       at = find_text(text, from, done)) {
    result.append(text.substr(done, at - done)).append(to);
    done = at + from.size();
  }
  return result.append(text.substr(done));
}

/// CRLF and CR become LF.
inline std::string with_lf_endings(std::string_view text) { return replaced(replaced(text, "\r\n", "\n"), "\r", "\n"); }

}  // namespace slimgrad::lm::detail
