#pragma once

// What the simulator's own files share.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <functional>
#include <mutex>
#include <random>
#include <string>

#include "simulator/simulator.hpp"

namespace simulator {

inline constexpr int most_streams = 12;
inline constexpr int most_shared_bytes = 99 << 10;  // The least of the GPUs from sm_80 on.

/// For each stream, how many of its operations are known to be over.
using Clock = std::array<std::size_t, most_streams>;

inline void join(Clock& into, const Clock& from) {
  for (int i = 0; i < most_streams; ++i) into[i] = std::max(into[i], from[i]);
}

/// An operation's place in time: its stream, and what is ordered before it, itself included.
struct Moment {
  int stream;
  Clock clock;
};

inline std::recursive_mutex mutex;  // Held by every call, and while its work runs.
inline std::minstd_rand dice;
inline thread_local int current_device = 0;

inline void fault(const std::string& what) {
  if (!settings.expects_faults && faults.size() < 20) std::fprintf(stderr, "simulator: %s\n", what.c_str());
  faults.push_back(what);
}

inline bool is_aligned(const void* data, std::size_t unit = 16) {
  return reinterpret_cast<std::uintptr_t>(data) % unit == 0;
}

// In streams.cpp.
bool is_kernel_stream(cudaStream_t stream);
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

// In memory.cpp. Device memory can be touched only inside this.
void run_on_device(const Moment& moment, const std::function<void()>& work);

}  // namespace simulator
