#pragma once

#include <span>

#include "slimgrad/detail/core/access.hpp"
#include "slimgrad/detail/plan/recompute_search.hpp"
#include "slimgrad/detail/plan/segments.hpp"
#include "slimgrad/policy/save_policy.hpp"

namespace slimgrad::save {

/// A save policy that does gradient checkpointing with no annotations: it stores a few small values and recomputes the
/// rest, for about one more forward pass. Its step never holds more than under Keep.
struct Recompute {
  static void place(std::span<Value> values) { detail::place_to_recompute(values); }

 private:
  friend detail::Access;

  static void search(std::span<Value> values, detail::Estimator& estimator) { detail::place_lowest(values, estimator); }
};

}  // namespace slimgrad::save
