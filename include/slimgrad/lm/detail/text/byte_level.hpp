#pragma once

// Byte-level vocabularies spell each byte as one printable character: itself if it is one, and otherwise the next from
// U+0100 on.

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail {

class ByteAlphabet {
 public:
  static const ByteAlphabet& get() {
    static const ByteAlphabet alphabet;
    return alphabet;
  }

  [[nodiscard]] std::string spell(std::string_view bytes) const {
    std::string text;
    for (const char byte : bytes) text += letters_[static_cast<unsigned char>(byte)];
    return text;
  }

  /// A token with other characters stands for itself.
  [[nodiscard]] std::string bytes_of(std::string_view token) const {
    std::string bytes;
    for (std::size_t at = 0; at < token.size();) {
      const auto letter = static_cast<std::size_t>(next_character(token, at));
      if (letter >= bytes_.size() || bytes_[letter] < 0) return std::string(token);
      bytes += static_cast<char>(bytes_[letter]);
    }
    return bytes;
  }

 private:
  ByteAlphabet() {
    bytes_.fill(-1);
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const int letter = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
      letters_[byte] = utf8_of(letter);
      bytes_[letter] = byte;
    }
  }

  std::array<std::string, 256> letters_;
  std::array<int, 324> bytes_{};
};

}  // namespace slimgrad::lm::detail
