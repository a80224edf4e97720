#pragma once

// The suite's operator new counts its blocks, and can be made to fail.

#include <atomic>

namespace heap {

inline std::atomic<long> blocks{0};
inline std::atomic<long> successes_left{-1};  // The request after that many fails, once.

inline bool refuses() { return successes_left >= 0 && successes_left.fetch_sub(1) == 0; }

}  // namespace heap
