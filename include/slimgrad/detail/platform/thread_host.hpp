#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <pthread.h>

#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

namespace slimgrad::detail::cpu {

/// Starts OpenMP's parallel regions for one calling thread, and avoids the two ways in which GNU OpenMP would take the
/// program down: it exits if it cannot start a thread, and after `fork` it waits for threads that the child lacks.
class ThreadHost {
 public:
  static ThreadHost& own() { return thread_wide<"thread host", ThreadHost>(); }

  /// Call this once. It has each child note that the thread that forked may have lost its team.
  static void watch_forks() {
    own();  // Now, since a first use asks the loader, whose lock the child may find taken.
    around_forks(nullptr, nullptr, [] {
#if __has_include(<sys/single_threaded.h>)
      if (__libc_single_threaded != 0) return;
#endif
      own() = {};
      own().has_forked_ = true;
    });
  }

  /// Runs `region`, which must not throw, with a team of `threads`. Returns false if the system has too few.
  bool run(int threads, FunctionRef<void()> region) {
    if (threads > proven_ && !can_start(threads - proven_)) return false;
    proven_ = threads > proven_ ? threads : proven_;
    if (!has_forked_) return region(), true;
    if (deputy_ == nullptr && !start_deputy()) return false;
    deputy_->region = &region;
    deputy_->start.post();
    deputy_->done.wait();
    return true;
  }

 private:
  /// macOS has no `sem_init`, and g++ 12's std::counting_semaphore can miss a wake-up.
  class Semaphore {
   public:
    void post() {
      const std::lock_guard lock(mutex_);
      ++count_;
      posted_.notify_one();
    }

    void wait() {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [this] { return count_ > 0; });
      --count_;
    }

   private:
    std::mutex mutex_;
    std::condition_variable posted_;
    int count_ = 0;
  };

  /// A new thread, which therefore gets a new team. It lasts as long as the process.
  struct Deputy {
    Semaphore start;
    Semaphore done;
    const FunctionRef<void()>* region = nullptr;
  };

  [[gnu::cold]] static bool can_start(int count) {
    List<pthread_t> started(count);
    Semaphore end;
    const auto idle = [](void* signal) -> void* { return static_cast<Semaphore*>(signal)->wait(), nullptr; };
    int running = 0;
    while (running < count && pthread_create(&started[running], nullptr, idle, &end) == 0) ++running;
    for (int i = 0; i < running; ++i) end.post();
    for (int i = 0; i < running; ++i) pthread_join(started[i], nullptr);
    return running == count;
  }

  [[gnu::cold]] bool start_deputy() {
    const auto serve = [](void* self) -> void* {
      for (auto& deputy = *static_cast<Deputy*>(self);; deputy.done.post()) {
        deputy.start.wait();
        (*deputy.region)();
      }
    };
    if (!can_start(proven_)) return false;
    auto* const made = new Deputy;
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, serve, made) != 0) {
      delete made;
      return false;
    }
    pthread_detach(thread);
    deputy_ = made;
    return true;
  }

  int proven_ = 1;  // The largest team that is known to have been possible.
  bool has_forked_ = false;
  Deputy* deputy_ = nullptr;
};

}  // namespace slimgrad::detail::cpu
