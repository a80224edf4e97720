#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <fstream>
#include <string>
#include <vector>

namespace examples {

inline double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

template <std::invocable Work>
double seconds_of(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

inline void restart_peak_resident() { std::ofstream("/proc/self/clear_refs") << 5; }

/// The peak resident set of the whole process in MiB, or 0 where the system does not tell.
inline double peak_resident_mib() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::stod(line.substr(6)) / 1024;
  }
  return 0;
}

}  // namespace examples
