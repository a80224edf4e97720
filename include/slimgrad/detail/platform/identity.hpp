#pragma once

// Which process and thread the caller is.

#include "slimgrad/detail/platform/windows.hpp"

#ifndef _WIN32
#include <pthread.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <sys/syscall.h>
#endif

namespace slimgrad::detail {

#ifdef _WIN32

inline int this_process() { return static_cast<int>(GetCurrentProcessId()); }

/// Windows has no main thread, so the one that runs the program's initializers stands for it.
inline const DWORD first_thread = GetCurrentThreadId();
inline bool is_main_thread() { return first_thread == 0 || GetCurrentThreadId() == first_thread; }

inline void around_forks(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) {}

#else

inline int this_process() { return getpid(); }

inline bool is_main_thread() {
#ifdef __linux__
  return syscall(SYS_gettid) == getpid();
#else
  return pthread_main_np() != 0;
#endif
}

/// Has these called at every `fork`. Any may be null.
inline void around_forks(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

#endif

}  // namespace slimgrad::detail
