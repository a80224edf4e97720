#pragma once

// Which process and thread the caller is.

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace slimgrad::detail {

inline int this_process() { return getpid(); }

inline bool is_main_thread() {
#ifdef __linux__
  return syscall(SYS_gettid) == getpid();
#else
  return pthread_main_np() != 0;
#endif
}

}  // namespace slimgrad::detail
