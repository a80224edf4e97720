#pragma once

// All mutable global state is reached through this file, so that the program and its libraries have one copy of it.

#include <atomic>
#include <concepts>
#include <cstddef>
#include <mutex>
#include <new>
#include <pthread.h>
#include <string>

#include "slimgrad/detail/core/attributes.hpp"
#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/platform/globals.hpp"

namespace slimgrad::detail {

/// A string literal as a template argument.
template <std::size_t Size>
struct GlobalName {
  char text[Size] = {};

  constexpr GlobalName(const char (&literal)[Size]) {
    for (std::size_t i = 0; i < Size; ++i) text[i] = literal[i];
  }
};

/// The process's object of that name, which the first caller makes.
[[gnu::cold, gnu::noinline]] inline void* find_or_make(const char* name, const void* caller,
                                                       FunctionRef<void*()> make) {
  keep_loaded(caller);  // The caller's literals, kernels and virtual functions are about to be shared.
  Global& global = global_named(name);
  const std::lock_guard lock(global.mutex);
  if (global.object == nullptr) global.object = make();
  return global.object;
}

/// The one T of that name in the process, which `make` returns from `new`. It is never destroyed, so static objects
/// can use it to the end.
template <GlobalName Name, class T, std::invocable Make>
SLIMGRAD_HIDDEN T& process_wide(const Make& make) {
  // Not a guarded static: a thread that holds the loader's lock could wait for one that wants it.
  static std::atomic<void*> cached{nullptr};
  const auto first_use = [&]() SLIMGRAD_COLD_LAMBDA {
    return cached = find_or_make(Name.text, &cached, [&] { return static_cast<void*>(make()); });
  };
  void* const object = cached.load(std::memory_order_acquire);
  return *static_cast<T*>(object != nullptr ? object : first_use());
}

template <GlobalName Name, std::default_initializable T>
SLIMGRAD_HIDDEN T& process_wide() {
  return process_wide<Name, T>([] { return new T(); });
}

template <GlobalName Name>
SLIMGRAD_HIDDEN std::mutex& process_mutex() {
  return process_wide<Name, std::mutex>([] { return &new_global_mutex(); });
}

/// A pointer for each thread, whose object is destroyed when that thread ends.
class ThreadSlot {
 public:
  [[gnu::cold]] explicit ThreadSlot(void (*destroy)(void* object)) {
    if (pthread_key_create(&key_, destroy) != 0) fail<Error>("the process has run out of keys for thread-local data");
  }

  [[gnu::noinline]] void* get(void* (*make)()) const {
    void* object = pthread_getspecific(key_);
    if (object != nullptr) return object;
    object = make();
    if (pthread_setspecific(key_, object) != 0) throw std::bad_alloc();
    return object;
  }

 private:
  pthread_key_t key_{};
};

/// The calling thread's T of that name, whichever binary asks. Unlike a thread_local, it is still there for the
/// destructors of static and thread_local objects, and for exit handlers.
template <GlobalName Name, std::default_initializable T>
SLIMGRAD_HIDDEN T& thread_wide() {
  const auto make_slot = [] { return new ThreadSlot([](void* object) { delete static_cast<T*>(object); }); };
  return *static_cast<T*>(process_wide<Name, ThreadSlot>(make_slot).get([] { return static_cast<void*>(new T()); }));
}

}  // namespace slimgrad::detail
