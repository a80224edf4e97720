#pragma once

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/backend/flag.hpp"

namespace slimgrad::detail {

/// Keeps a gradient that is not finite out of a weight and its state, inside the kernel that updates them.
struct FiniteGuard {
  Flag refused;

  /// Returns `after`, but `before` for each element whose gradient is not finite, or that the rule has made so.
  template <Lane V, int Count>
  SLIMGRAD_FN Lanes<V, Count> operator()(V gradient, const Lanes<V, Count>& before, Lanes<V, Count> after) const {
    // One test clears a whole packet, which is all that a healthy step pays.
    V sum = gradient;
    for (int i = 0; i < Count; ++i) sum += after[i];
    if (all_finite(sum)) [[likely]]
      return after;

    typename V::Mask bad = !is_finite(gradient);
    for (int i = 0; i < Count; ++i) bad = bad || (is_finite(before[i]) && !is_finite(after[i]));
    refused.raise_if(bad);
    for (int i = 0; i < Count; ++i) after[i] = where(bad, before[i], after[i]);
    return after;
  }
};

struct ZeroUnlessFinite {
  Flag refused;

  template <Lane V>
  SLIMGRAD_FN V operator()(V gradient) const {
    refused.raise_if(!is_finite(gradient));
    return where(is_finite(gradient), gradient, V(0));
  }
};

/// Whether a rule reads its gradient only through a FiniteGuard. Any other may read the views itself, and so has its
/// gradient cleaned first.
template <class R>
inline constexpr bool guards_itself = false;

}  // namespace slimgrad::detail
