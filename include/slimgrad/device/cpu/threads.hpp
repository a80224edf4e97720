#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <new>

#include "slimgrad/core/list.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

#include "slimgrad/core/config.hpp"
#include "slimgrad/core/errors.hpp"

namespace slimgrad {
namespace detail::cpu {

inline std::atomic<int> chosen_threads{0};

inline int available_threads() {
#ifdef _OPENMP
  if (omp_in_parallel() != 0) return 1;
  const int chosen = chosen_threads.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : omp_get_max_threads();
#else
  return 1;
#endif
}

/// How many tasks `work` is worth, when a task must get at least `grain` of it to repay waking a thread.
inline int tasks_for(double work, double grain) {
  return work < 2 * grain ? 1 : static_cast<int>(std::min<double>(available_threads(), work / grain));
}

/// The same for work that can be cut finely at no cost. Long work gets several tasks for each thread, so that a slow
/// core does not hold up the rest.
inline int fine_tasks_for(double work, double grain) {
  const int threads = tasks_for(work, grain);
  return threads == 1 ? 1 : threads * static_cast<int>(std::clamp(work / (8 * grain * threads), 1.0, 16.0));
}

[[gnu::noinline]] inline void run_erased_tasks(int tasks, const void* body, void (*call)(const void* body, int task)) {
#ifdef _OPENMP
  if (const int threads = tasks > 1 ? std::min(tasks, available_threads()) : 1; threads > 1) {
    std::exception_ptr error;
    // A thread starts with the same run of tasks every time, whose data may still be in its cache, and then helps
    // others.
    List<int> taken(tasks > threads ? threads : 0);
    const auto take = [&](int owner) { return tasks * owner / threads + std::atomic_ref(taken[owner]).fetch_add(1); };
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int thread = 0; thread < threads; ++thread) {
      try {
        if (taken.empty()) call(body, thread);
        for (int i = 0; i < taken.size(); ++i) {
          const int owner = (thread + i) % threads;
          for (int task = take(owner); task < tasks * (owner + 1) / threads; task = take(owner)) call(body, task);
        }
      } catch (...) {
#pragma omp critical(slimgrad_error)
        error = std::current_exception();
      }
    }
    if (error) std::rethrow_exception(error);
    return;
  }
#endif
  for (int task = 0; task < tasks; ++task) call(body, task);
}

/// Calls `body(task)` for every task, each on its own thread where there are enough.
template <std::invocable<int> Body>
void run_tasks(int tasks, const Body& body) {
  run_erased_tasks(tasks, &body, [](const void* self, int task) { (*static_cast<const Body*>(self))(task); });
}

struct Range {
  Index begin = 0;
  Index end = 0;
};

/// One of `parts` even shares of `length`, cut at multiples of `unit`.
inline Range share(Index length, Index unit, int part, int parts) {
  const Index units = ceil_div(length, unit);
  return {std::min(length, units * part / parts * unit), std::min(length, units * (part + 1) / parts * unit)};
}

inline constexpr Index workspace_bytes = Index{640} << 10;

/// The calling thread's room for packed tiles. There is one of each size, and none is counted as tensor memory.
template <std::size_t Bytes = workspace_bytes>
[[gnu::noinline]] char* workspace() {
  struct Room {
    void* data = ::operator new(Bytes, std::align_val_t{64});

    Room() = default;
    Room(const Room&) = delete;
    Room& operator=(const Room&) = delete;
    ~Room() { ::operator delete(data, std::align_val_t{64}); }
  };
  thread_local const Room room;
  return static_cast<char*>(room.data);
}

}  // namespace detail::cpu

/// The most threads that one CPU kernel uses. The default is OpenMP's; without OpenMP it is always 1.
inline void set_threads(int count) {
  if (count < 1) detail::fail<ValueError>("set_threads: the count is ", count, " but must be at least 1");
  detail::cpu::chosen_threads = count;
}

}  // namespace slimgrad
