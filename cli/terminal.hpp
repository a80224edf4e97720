#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <iomanip>
#include <iostream>
#include <slimgrad/lm.hpp>
#include <string>
#include <string_view>
#include <unistd.h>

namespace cli {

namespace sg = slimgrad;
namespace lm_detail = slimgrad::lm::detail;
using lm_detail::fail;
using lm_detail::Json;
using lm_detail::Path;
using lm_detail::text_of;
using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline std::string fixed(double number, int digits) { return text_of(std::fixed, std::setprecision(digits), number); }

/// As 1:02:03.
inline std::string duration(double seconds) {
  const auto whole = static_cast<long>(std::min(seconds, 1e9));
  return text_of(whole / 3600, ":", std::setfill('0'), std::setw(2), whole / 60 % 60, ":", std::setw(2), whole % 60);
}

/// Control characters become their visible symbols, so that no text can command a terminal.
inline std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size();) {
    const UChar32 c = lm_detail::next_character(text, at);
    shown += lm_detail::utf8_of(c < 0 || (c >= 0x7F && c < 0xA0)     ? 0xFFFD
                                : c < 0x20 && c != '\n' && c != '\t' ? 0x2400 + c
                                                                     : c);
  }
  return shown;
}

inline bool has_terminal() { return isatty(STDERR_FILENO) != 0 && isatty(STDOUT_FILENO) != 0; }

/// A line for the user that is not the command's result.
inline void note(const std::string& text) { std::cerr << (has_terminal() ? "\r\33[K" : "") + printable(text) + "\n"; }

inline void print_json(const Json& json) {
  std::cout << json.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
}

/// A progress bar that redraws itself. It shows nothing unless there is a terminal.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  ~StatusLine() {
    if (is_drawn_) std::fputs("\n", stderr);
  }

  void show(double share, const std::string& text) {
    if (!is_wanted_ || (is_drawn_ && share < 1 && seconds_since(drawn_at_) < 0.1)) return;
    constexpr int width = 12;
    const int filled = static_cast<int>(std::clamp(share, 0.0, 1.0) * width);
    // Wrapping is off meanwhile, for narrow windows.
    std::cerr << text_of("\r\33[K\33[?7l[", std::string(filled, '#'), std::string(width - filled, '.'), "] ", text,
                         "\33[?7h");
    is_drawn_ = true;
    drawn_at_ = Clock::now();
  }

 private:
  bool is_wanted_ = has_terminal();
  bool is_drawn_ = false;
  Clock::time_point drawn_at_;
};

/// Prints the first few notes about the data, and at its end how many more there were.
class DataNotes {
 public:
  sg::lm::Warn sink() {
    return [this](const std::string& text) {
      if (++count_ <= most) note("warning: " + text);
    };
  }

  void finish() const {
    if (count_ > most)
      note(text_of("warning: ", count_, " records in all were cut off; a larger --context keeps them whole"));
  }

 private:
  static constexpr long most = 10;
  long count_ = 0;
};

}  // namespace cli
