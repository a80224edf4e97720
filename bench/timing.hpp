#pragma once

#include <concepts>
#include <cstdio>
#include <slimgrad/slimgrad.hpp>
#include <string>
#include <vector>

#include "support/measure.hpp"

namespace bench {

/// The median of `steps` timed steps, after two that warm up.
template <slimgrad::Device D, std::invocable Start>
double time_steps(int steps, Start start) {
  const auto step = [&] {
    start();
    slimgrad::synchronize<D>();
  };
  step();
  step();
  std::vector<double> seconds(steps);
  for (double& each : seconds) each = examples::seconds_of(step);
  return examples::median(seconds);
}

/// The same line of JSON as pytorch_steps.py prints.
inline void print_run(const std::string& workload, const std::string& mode, double seconds, double peak_mib) {
  std::printf("{\"workload\": \"%s\", \"mode\": \"%s\", \"step_seconds\": %.9f, \"peak_mib\": %.1f}\n",
              workload.c_str(), mode.c_str(), seconds, peak_mib);
}

}  // namespace bench
