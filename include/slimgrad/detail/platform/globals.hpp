#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "slimgrad/detail/platform/binaries.hpp"
#include "slimgrad/detail/platform/identity.hpp"

namespace slimgrad::detail {

/// An entry in the process's list of global state. Entries are never removed.
struct Global {
  std::string name;
  Global* older;
  std::mutex mutex{};
  void* object = nullptr;
};

/// Holds every Global's mutex across `fork`, so that the child inherits none from a thread that it does not have.
class ForkLock {
 public:
  static void install() { around_forks(lock_all, unlock_all, unlock_all); }

 private:
  /// The mutexes have no fixed order, so it never waits for one while it holds another.
  [[gnu::cold]] static void lock_all() {
    for (;;) {
      auto* const newest = static_cast<Global*>(std::atomic_ref<void*>(process_root()).load());
      Global* busy = newest;
      while (busy != nullptr && busy->mutex.try_lock()) busy = busy->older;
      if (busy == nullptr) {
        newest_locked = newest;
        return;
      }
      unlock(newest, busy);
      const std::lock_guard wait(busy->mutex);
    }
  }

  static void unlock_all() { unlock(newest_locked, nullptr); }

  static void unlock(Global* first, const Global* end) {
    for (; first != end; first = first->older) first->mutex.unlock();
  }

  static inline Global* newest_locked = nullptr;
};

/// The entry of that name, which is added if there is none. An empty name always adds one.
[[gnu::cold, gnu::noinline]] inline Global& global_named(const char* name) {
  const std::atomic_ref<void*> root(process_root());
  for (void* newest = root.load();;) {
    for (auto* global = static_cast<Global*>(newest); global != nullptr && *name != '\0'; global = global->older) {
      if (global->name == name) return *global;
    }
    auto* const added = new Global{name, static_cast<Global*>(newest)};
    if (root.compare_exchange_strong(newest, added)) {
      if (added->older == nullptr) ForkLock::install();
      return *added;
    }
    delete added;
  }
}

/// A new mutex for global state. It is never destroyed, and a forked child finds it unlocked.
inline std::mutex& new_global_mutex() { return global_named("").mutex; }

}  // namespace slimgrad::detail
