#pragma once

#include <csignal>
#include <cstddef>
#include <iterator>

namespace slimgrad::lm::detail {

/// While it lives, the first signal to end the program is only noted. A second one ends it at once.
class Interruption {
 public:
  Interruption() {
    received = 0;
    for (std::size_t i = 0; i < count; ++i) {
      before_[i] = std::signal(numbers[i], [](int number) {
        received = 1;
        std::signal(number, SIG_DFL);
      });
#ifdef SIGHUP
      if (numbers[i] == SIGHUP && before_[i] == SIG_IGN) std::signal(numbers[i], SIG_IGN);  // As under nohup.
#endif
    }
  }

  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  ~Interruption() {
    for (std::size_t i = 0; i < count; ++i) std::signal(numbers[i], before_[i]);
  }

  explicit operator bool() const { return received != 0; }

 private:
#ifdef SIGHUP
  static constexpr int numbers[] = {SIGINT, SIGTERM, SIGHUP};
#else
  static constexpr int numbers[] = {SIGINT, SIGTERM};
#endif
  static constexpr std::size_t count = std::size(numbers);
  static inline volatile std::sig_atomic_t received = 0;

  void (*before_[count])(int) = {};
};

}  // namespace slimgrad::lm::detail
