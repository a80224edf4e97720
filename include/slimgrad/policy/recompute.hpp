#pragma once

#include <span>

#include "slimgrad/detail/plan/segments.hpp"
#include "slimgrad/policy/save_policy.hpp"

namespace slimgrad::save {

/// A save policy that does gradient checkpointing with no annotations: it stores a few small values and recomputes the
/// rest, for about one more forward pass.
struct Recompute {
  static void place(std::span<Value> values) { detail::place_to_recompute(values); }
};

}  // namespace slimgrad::save
