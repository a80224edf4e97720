// Learning-rate schedules. Each gives the factor for the peak rate at `step`, which counts from 0. The formulas are
// those of transformers.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/core/errors.hpp"

namespace slimgrad {

struct ScheduleOptions {
  Index warmup = 0;  ///< The steps over which the factor first rises from 0 to 1.
  double floor = 0;  ///< The factor from the end on.
};

namespace detail {

/// The fraction of the steps after the warm-up that are done.
inline double progress_of(std::string_view who, Index step, Index steps, const ScheduleOptions& options) {
  if (std::min({step, steps, options.warmup}) < 0) {
    fail<ValueError>(who, ": the step is ", step, " of ", steps, " and the warm-up ", options.warmup,
                     ", but none may be negative");
  }
  require_fraction(who, "the floor", options.floor);
  if (steps > 0 && step >= steps) return 1;
  return std::min(1.0, static_cast<double>(step - options.warmup) /
                           static_cast<double>(std::max<Index>(1, steps - options.warmup)));
}

}  // namespace detail

/// Rises in a line from 0 to 1 over `warmup` steps, and stays there.
inline double warmup_schedule(Index step, Index warmup) {
  detail::progress_of("warmup_schedule", step, warmup, {warmup});
  return step < warmup ? static_cast<double>(step) / static_cast<double>(warmup) : 1;
}

/// After the warm-up it falls in a line, to the floor at `steps`.
inline double linear_schedule(Index step, Index steps, const ScheduleOptions& options = {}) {
  const double progress = detail::progress_of("linear_schedule", step, steps, options);
  return step < options.warmup ? warmup_schedule(step, options.warmup) : std::lerp(1.0, options.floor, progress);
}

/// After the warm-up it falls along half a cosine, to the floor at `steps`.
inline double cosine_schedule(Index step, Index steps, const ScheduleOptions& options = {}) {
  const double progress = detail::progress_of("cosine_schedule", step, steps, options);
  return step < options.warmup ? warmup_schedule(step, options.warmup)
                               : std::lerp(options.floor, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
}

}  // namespace slimgrad
