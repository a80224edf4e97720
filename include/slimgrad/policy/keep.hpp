#pragma once

#include <span>

#include "slimgrad/detail/plan/keep.hpp"
#include "slimgrad/policy/save_policy.hpp"

namespace slimgrad::save {

/// The default save policy. It stores what is expensive to compute, and recomputes a cheap value when its operands are
/// stored anyway.
struct Keep {
  static void place(std::span<Value> values) { detail::place_to_keep(values); }
};

}  // namespace slimgrad::save
