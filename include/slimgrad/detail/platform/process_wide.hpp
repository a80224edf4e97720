#pragma once

// All mutable global state is reached through this file, so that the program and its libraries have one copy of it.

#include <atomic>
#include <concepts>
#include <cstddef>
#include <mutex>
#include <string>

#include "slimgrad/detail/core/attributes.hpp"
#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/platform/binaries.hpp"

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
  struct Global {
    std::string name;
    Global* older;
    std::mutex making{};
    void* object = nullptr;
  };

  keep_loaded(caller);  // The caller's literals, kernels and virtual functions are about to be shared.
  const std::atomic_ref<void*> root(process_root());
  for (void* newest = root.load();;) {
    for (auto* global = static_cast<Global*>(newest); global != nullptr; global = global->older) {
      if (global->name != name) continue;
      const std::lock_guard lock(global->making);
      if (global->object == nullptr) global->object = make();
      return global->object;
    }
    auto* const added = new Global{name, static_cast<Global*>(newest)};
    if (root.compare_exchange_strong(newest, added)) {
      newest = added;
    } else {
      delete added;
    }
  }
}

/// The one T of that name in the process, which `make` returns from `new`. It is never destroyed, so static objects
/// can use it to the end.
template <GlobalName Name, class T, std::invocable Make>
SLIMGRAD_HIDDEN T& process_wide(const Make& make) {
  // Not a guarded static: a thread that holds the loader's lock could wait for one that wants it.
  static std::atomic<void*> cached{nullptr};
  const auto first_use = [&]() __attribute__((cold, noinline)) {
    return cached = find_or_make(Name.text, &cached, [&] { return static_cast<void*>(make()); });
  };
  void* const object = cached.load(std::memory_order_acquire);
  return *static_cast<T*>(object != nullptr ? object : first_use());
}

template <GlobalName Name, std::default_initializable T>
SLIMGRAD_HIDDEN T& process_wide() {
  return process_wide<Name, T>([] { return new T(); });
}

/// The calling thread's T of that name, whichever binary asks.
template <GlobalName Name, std::default_initializable T>
T& thread_wide() {
  struct Getter {
    T& (*get)();
  };
  const auto get = []() -> T& {
    thread_local T object{};
    return object;
  };
  return process_wide<Name, Getter>([&] { return new Getter{get}; }).get();
}

}  // namespace slimgrad::detail
