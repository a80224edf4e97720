#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "slimgrad/detail/backend/host_store.hpp"
#include "slimgrad/detail/plan/budget_search.hpp"
#include "slimgrad/policy/recompute.hpp"

namespace slimgrad::save {

/// A save policy that picks the cheapest mix of keeping, recomputing and offloading, by a fixed cost model, that keeps
/// `live_bytes` within `bytes`. If none does, the step throws OutOfMemory before it runs, with the `smallest_budget`
/// that would do.
struct Budget {
  std::size_t bytes;

  template <detail::Number N>
  explicit Budget(N most) : bytes(static_cast<std::size_t>(detail::converted<Index>(std::max<N>(most, 0)))) {
    if (!(static_cast<double>(most) >= 0))
      detail::fail<ValueError>("Budget: the size is ", most, " bytes but must be at least 0");
  }

  /// The provisional placement of this Budget's values, used while another Budget, given to `saving`, is searching.
  static void place(std::span<Value> values) { Recompute::place(values); }

  bool operator==(const Budget&) const = default;

 private:
  friend detail::Access;

  void search(std::span<Value> values, detail::Estimator& estimator) const {
    detail::place_within(values, estimator, bytes);
  }

  template <detail::HasSideCopies D>
  [[nodiscard]] std::unique_ptr<detail::OffloadStore> open_store(D /*device*/) const {
    return detail::open_host_store<D>(true);
  }
};

}  // namespace slimgrad::save
