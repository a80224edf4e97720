#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "terminal.hpp"

namespace cli {

using Points = std::vector<std::pair<double, double>>;

inline double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

/// Reads a size such as 512M, 1.5G or 2GiB. The units are powers of 1,024.
inline std::size_t parse_size(const std::string& text) {
  if (text.empty()) return 0;
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const std::string unit = lm_detail::lower_case(lm_detail::trimmed(end));
  const std::size_t power = unit.empty() ? std::string::npos : std::string("kmgt").find(unit[0]);
  if (!(number > 0 && number < 1e6) || power == std::string::npos ||
      (unit.size() > 1 && unit.substr(1) != "b" && unit.substr(1) != "ib"))
    fail<sg::ValueError>("--memory is '", text, "' but must be a size with its unit, such as 512M or 2G");
  return std::max<std::size_t>(
      1, static_cast<std::size_t>(number * static_cast<double>(std::size_t{1024} << (10 * power))));
}

/// The peak so far of what --memory counts: a GPU's tensors, or else the resident set. getrusage would also count the
/// process that started this one.
template <sg::Device D>
double peak_mebibytes() {
  if (std::same_as<D, sg::Cuda>) return mebibytes(sg::detail::allocator<D>().peak_bytes());
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::strtod(line.c_str() + 6, nullptr) / 1024;
  }
  return 0;
}

/// Limits tensors to what `budget` leaves beside the rest of the process. 0 lifts the limit.
template <sg::Device D>
void limit_tensors(std::size_t budget) {
  sg::trim<D>();
  const std::size_t margin = (std::size_t{16} << 20) + std::thread::hardware_concurrency() * (std::size_t{2} << 20);
  const std::size_t other =
      std::same_as<D, sg::Cpu> ? sg::system_bytes() - std::min(sg::system_bytes(), sg::live_bytes()) + margin : 0;
  if (budget > 0 && budget <= other)
    fail<sg::OutOfMemory>("--memory is ", budget >> 20, " MiB but the program itself takes up to ", (other >> 20) + 1);
  sg::set_memory_limit<D>(budget > 0 ? budget - other : 0);
}

/// Samples the memory in use, in MiB against seconds. The longer the run, the more time each point is the largest of.
class MemoryTimeline {
 public:
  explicit MemoryTimeline(std::size_t (*bytes)()) : thread_([this, bytes] { sample(bytes); }) {}
  MemoryTimeline(const MemoryTimeline&) = delete;
  MemoryTimeline& operator=(const MemoryTimeline&) = delete;
  ~MemoryTimeline() { stop(); }

  Points finish() {
    stop();
    return points_;
  }

 private:
  void stop() {
    if (!is_stopped_.exchange(true)) thread_.join();
  }

  void sample(std::size_t (*bytes)()) {
    const Clock::time_point start = Clock::now();
    for (double interval = 0.02; !is_stopped_; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      const double now = seconds_since(start);
      if (points_.empty() || now - points_.back().first >= interval) points_.emplace_back(now, 0);
      points_.back().second = std::max(points_.back().second, mebibytes(bytes()));
      if (points_.size() < 1200) continue;
      for (std::size_t i = 0; i < 600; ++i)
        points_[i] = {points_[2 * i].first, std::max(points_[2 * i].second, points_[2 * i + 1].second)};
      points_.resize(600);
      interval *= 2;
    }
  }

  Points points_;
  std::atomic<bool> is_stopped_ = false;
  std::thread thread_;
};

}  // namespace cli
