#pragma once

#ifdef _OPENMP
#include <omp.h>

#include "slimgrad/detail/platform/thread_host.hpp"
#else
#include "slimgrad/detail/platform/worker_threads.hpp"
#endif

#include <algorithm>
#include <atomic>
#include <concepts>
#include <exception>
#include <new>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad {
namespace detail::cpu {

/// What `set_threads` was given, or 0.
inline std::atomic<int>& chosen_threads() { return process_wide<"thread count", std::atomic<int>>(); }

using Task = FunctionRef<void(int task)>;

/// Each file offers its threads to all the others: OpenMP's if it is compiled with that, and otherwise a WorkerThreads.
struct ThreadPool {
  int (*available)();
  void (*run)(int threads, int tasks, Task body);
  bool is_openmp;
};

inline std::atomic<const ThreadPool*>& thread_pool() {
  return process_wide<"thread pool", std::atomic<const ThreadPool*>>();
}

#if !defined(SLIMGRAD_COMPILED) || defined(SLIMGRAD_DEFINES_THREADS)
// The two kinds of file define the same names.
#ifdef _OPENMP
#define SLIMGRAD_THREADS with_openmp
#else
#define SLIMGRAD_THREADS without_openmp
#endif
inline namespace SLIMGRAD_THREADS {

#ifdef _OPENMP
using Threads = ThreadHost;
inline constexpr bool has_openmp = true;

inline int thread_count() {
  if (omp_in_parallel() != 0) return 1;
  const int chosen = chosen_threads().load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : omp_get_max_threads();
}

template <std::invocable<int> Work>
bool run_on_threads(int threads, const Work& work) {
  return ThreadHost::own().run(threads, [&] {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int thread = 0; thread < threads; ++thread) work(thread);
  });
}
#else
using Threads = WorkerThreads;
inline constexpr bool has_openmp = false;

inline int thread_count() { return WorkerThreads::own().size(chosen_threads().load(std::memory_order_relaxed)); }
inline bool run_on_threads(int threads, WorkerThreads::Work work) { return WorkerThreads::own().run(threads, work); }
#endif

/// Work stealing: a thread starts with the same range of tasks every time, since their data may still be in its cache,
/// and then takes tasks from the others.
inline void share_tasks(int threads, int tasks, Task body) {
  std::exception_ptr error;
  std::atomic<bool> failed = false;
  List<int> taken(tasks > threads ? threads : 0);
  const auto take = [&](int owner) { return tasks * owner / threads + std::atomic_ref(taken[owner]).fetch_add(1); };
  const auto work = [&](int thread) {
    try {
      if (taken.empty()) body(thread);
      for (int i = 0; i < taken.size(); ++i) {
        const int owner = (thread + i) % threads;
        for (int task = take(owner); task < tasks * (owner + 1) / threads; task = take(owner)) body(task);
      }
    } catch (...) {
      // No `omp critical`: clang makes its lock a common symbol, which slimgrad::compiled cannot keep to itself.
      if (!failed.exchange(true)) error = std::current_exception();
    }
  };
  if (!run_on_threads(threads, work)) {
    for (int thread = 0; thread < threads; ++thread) work(thread);
  }
  if (error) std::rethrow_exception(error);
}

inline constexpr ThreadPool own_pool{thread_count, share_tasks, has_openmp};

/// OpenMP's threads win, so that a program which has them gets no second set.
[[gnu::cold]] inline bool provide_threads() {
  if (const ThreadPool* const earlier = thread_pool(); earlier != nullptr && (earlier->is_openmp || !has_openmp))
    return false;
  Threads::watch_forks();
  thread_pool() = &own_pool;
  return true;
}
inline const bool provides_threads = provide_threads();

}  // namespace SLIMGRAD_THREADS
#endif

[[gnu::noinline]] inline int available_threads() {
  const ThreadPool* const pool = thread_pool().load(std::memory_order_acquire);
  return pool != nullptr ? pool->available() : 1;
}

/// How many tasks to split `work` into, when a task needs at least `grain` of it to repay waking a thread.
inline int tasks_for(double work, double grain) {
  return work < 2 * grain ? 1 : static_cast<int>(std::min<double>(available_threads(), work / grain));
}

/// The same for work that can be cut finely at no cost. Long work gets several tasks for each thread, so that a slow
/// core does not hold up the rest.
inline int fine_tasks_for(double work, double grain) {
  const int threads = tasks_for(work, grain);
  return threads == 1 ? 1 : threads * static_cast<int>(std::clamp(work / (8 * grain * threads), 1.0, 16.0));
}

/// Calls `body(task)` for every task, each on its own thread where there are enough.
SLIMGRAD_OPAQUE inline void run_tasks(int tasks, Task body) {
  if (const int threads = tasks > 1 ? std::min(tasks, available_threads()) : 1; threads > 1) {
    return thread_pool().load()->run(threads, tasks, body);
  }
  for (int task = 0; task < tasks; ++task) body(task);
}

}  // namespace detail::cpu

/// The most threads that one CPU kernel uses. The default is OMP_NUM_THREADS, or else one for each processor.
inline void set_threads(int count) {
  if (count < 1) detail::fail<ValueError>("set_threads: the count is ", count, " but must be at least 1");
  detail::cpu::chosen_threads() = count;
}

}  // namespace slimgrad
