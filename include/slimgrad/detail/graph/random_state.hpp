#pragma once

#include <atomic>
#include <cstdint>

#include "slimgrad/detail/core/random.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad {

namespace detail {

/// The calling thread's seed, and how many keys it has drawn.
inline RandomKey& random_state() { return thread_wide<"random state", RandomKey>(); }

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

/// Restarts the calling thread's random numbers. Every thread starts as if seeded with 0.
inline void seed(std::uint64_t value) { detail::random_state() = {value, 0}; }

}  // namespace slimgrad
