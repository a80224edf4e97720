#pragma once

#include <csignal>
#include <initializer_list>

namespace examples {

/// While it lives, the first signal to end the program is only noted. A second one ends it at once.
class Interruption {
 public:
  Interruption() {
#ifdef SIGPIPE
    std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` that the output goes to.
#endif
    handle([](int number) {
      received = 1;
      std::signal(number, SIG_DFL);
    });
  }
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption() { handle(SIG_DFL); }

  explicit operator bool() const { return received != 0; }

 private:
  static void handle(void (*handler)(int)) {
    for (const int number : {SIGINT, SIGTERM}) std::signal(number, handler);
#ifdef SIGHUP
    if (std::signal(SIGHUP, handler) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // As under nohup.
#endif
  }

  static inline volatile std::sig_atomic_t received = 0;
};

}  // namespace examples
