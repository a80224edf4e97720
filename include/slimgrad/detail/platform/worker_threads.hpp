#pragma once

// The threads of a program that has no OpenMP.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/platform/identity.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

#ifdef __linux__
#include <sched.h>
#endif

namespace slimgrad::detail::cpu {

/// OMP_NUM_THREADS, which other libraries without OpenMP read too, or else the processors that the process may use.
[[gnu::cold]] inline int default_thread_count() {
  const char* const wanted = std::getenv("OMP_NUM_THREADS");
  if (const long count = wanted != nullptr ? std::strtol(wanted, nullptr, 10) : 0; count > 0)
    return static_cast<int>(std::min(count, 4096L));
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

/// One thread's helpers, which end with it.
class WorkerThreads {
 public:
  using Work = FunctionRef<void(int thread)>;

  WorkerThreads() = default;
  WorkerThreads(const WorkerThreads&) = delete;
  WorkerThreads& operator=(const WorkerThreads&) = delete;

  /// It cannot join them. This runs as a thread ends, when MinGW's threads hold a lock that the helpers need to end.
  ~WorkerThreads() {
    for (const auto& helper : helpers_) helper->give(nullptr);
  }

  static WorkerThreads& own() { return thread_wide<"worker threads", WorkerThreads>(); }

  /// Call this once. A child has none of the helpers, and so must not touch their locks.
  static void watch_forks() {
    own();  // Now, since a first use asks the loader, whose lock the child may find taken.
    around_forks(nullptr, nullptr, [] { own().helpers_.clear(); });
  }

  /// 1 on a thread that is itself a worker.
  [[nodiscard]] int size(int chosen) const { return is_working_ ? 1 : chosen > 0 ? chosen : default_size_; }

  /// Calls `work`, which must not throw, on that many threads. Returns false if the system has too few.
  bool run(int threads, Work work) {
    try {
      helpers_.reserve(threads);
      for (auto next = static_cast<int>(helpers_.size()) + 1; next < threads; ++next)
        helpers_.push_back(Helper::start(next));
    } catch (const std::system_error&) {
      return false;
    }
    is_working_ = true;
    for (int i = 0; i + 1 < threads; ++i) helpers_[i]->give(&work);
    work(0);
    for (int i = 0; i + 1 < threads; ++i) helpers_[i]->await(false);
    is_working_ = false;
    return true;
  }

 private:
  class Helper {
   public:
    /// Its thread shares it, and so may outlive its owner.
    static std::shared_ptr<Helper> start(int number) {
      auto helper = std::make_shared<Helper>();
      std::thread([helper, number] { helper->serve(number); }).detach();
      return helper;
    }

    /// Null ends the thread.
    void give(const Work* work) {
      work_ = work;
      announce(true);
    }

    /// The next kernel usually comes sooner than a sleeping thread could wake, so it polls for a while first.
    void await(bool busy) {
      const auto holds = [&] { return is_busy_.load(std::memory_order_acquire) == busy; };
      const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
      while (!holds() && std::chrono::steady_clock::now() < patience) std::this_thread::yield();
      if (holds()) return;
      std::unique_lock lock(mutex_);
      changed_.wait(lock, holds);
    }

   private:
    void announce(bool busy) {
      const std::lock_guard lock(mutex_);
      is_busy_.store(busy, std::memory_order_release);
      changed_.notify_all();
    }

    void serve(int number) {
      own().is_working_ = true;
      for (await(true); work_ != nullptr; await(true)) {
        (*work_)(number);
        announce(false);
      }
    }

    const Work* work_ = nullptr;
    std::atomic<bool> is_busy_ = false;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  int default_size_ = default_thread_count();
  bool is_working_ = false;
  std::vector<std::shared_ptr<Helper>> helpers_;
};

}  // namespace slimgrad::detail::cpu
