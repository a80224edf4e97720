#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "slimgrad/detail/core/digest.hpp"
#include "slimgrad/detail/core/random.hpp"
#include "slimgrad/detail/platform/identity.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad {

namespace detail {

/// The main thread's latest seed, and as `draw` how many threads have taken a stream from it.
class ThreadSeeds {
 public:
  static ThreadSeeds& all() { return process_wide<"thread seeds", ThreadSeeds>(); }

  [[nodiscard]] RandomKey get() const {
    const std::lock_guard lock(mutex_);
    return state_;
  }
  void set(RandomKey state) {
    const std::lock_guard lock(mutex_);
    state_ = state;
  }
  std::uint64_t next() {
    const std::lock_guard lock(mutex_);
    return Digest().add(state_.seed, state_.draw++).value;
  }

 private:
  std::mutex& mutex_ = new_global_mutex();
  RandomKey state_;
};

struct ThreadRandom {
  std::optional<RandomKey> key;  // The seed, and how many keys it has given.
  std::uint64_t rounding_streams = 0;
};

inline ThreadRandom& thread_random() { return thread_wide<"random state", ThreadRandom>(); }

[[gnu::noinline]] inline RandomKey& random_state() {
  std::optional<RandomKey>& key = thread_random().key;
  return key ? *key : key.emplace(RandomKey{is_main_thread() ? 0 : ThreadSeeds::all().next(), 0});
}

/// Names the stochastic rounding noise of a new parameter. It draws no key, so that a seed gives the same weights in
/// every type.
inline std::uint64_t next_rounding_stream() {
  return Digest().add(random_state().seed, thread_random().rounding_streams++).value;
}

inline RandomKey next_random_key() {
  RandomKey& state = random_state();
  return {state.seed, state.draw++};
}

/// Processes with one seed draw the same weights. If they set this to different numbers, their dropout masks differ.
inline std::atomic<std::uint64_t>& mask_sequence() {
  return process_wide<"mask sequence", std::atomic<std::uint64_t>>();
}

inline RandomKey next_mask_key() {
  const RandomKey key = next_random_key();
  return {key.seed, key.draw ^ mask_sequence().load(std::memory_order_relaxed) << 44};
}

}  // namespace detail

/// Restarts the calling thread's random numbers. The main thread starts as if seeded with 0. Any other thread that
/// never seeds gets a stream of its own at its first use, which follows from the main thread's seed and the order of
/// those uses.
inline void seed(std::uint64_t value) {
  detail::thread_random() = {detail::RandomKey{value, 0}};
  if (detail::is_main_thread()) detail::ThreadSeeds::all().set({value, 0});
}

}  // namespace slimgrad
