#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "slimgrad/detail/plan/keep.hpp"
#include "slimgrad/detail/plan/placement_cache.hpp"
#include "slimgrad/detail/plan/recompute_search.hpp"
#include "slimgrad/detail/plan/segments.hpp"

namespace slimgrad::detail {

/// Searches for the cheapest placement of saved values that fits a memory budget. It tries a fixed number of
/// placements, and schedules each exactly. A few low-memory starting points do not depend on the budget, so the lowest
/// of their peaks is the smallest budget. From each one that fits, it upgrades as many values to Keep as it can.
class BudgetSearch {
 public:
  BudgetSearch(std::span<save::Value> values, Estimator& estimator, std::size_t bytes, std::size_t store_bytes)
      : values_(values), estimator_(estimator), bytes_(bytes), store_bytes_(store_bytes) {}

  [[gnu::cold]] void run() {
    const std::uint64_t key = Digest().add(estimator_.fingerprint(), 'B', store_bytes_).value;
    if (PlacementCache::all().recall(key, headroom_of(bytes_), values_)) return;
    search();
    PlacementCache::all().remember(key, headroom_, values_);
  }

 private:
  [[nodiscard]] std::int64_t headroom_of(std::size_t peak) const {
    return static_cast<std::int64_t>(std::min<std::size_t>(peak, INT64_MAX - 1)) -
           static_cast<std::int64_t>(estimator_.live().total);
  }

  [[gnu::cold]] void search() {
    if (fits()) return;  // Keeping everything costs nothing.
    order_upgrades();
    const Segments segments(values_);
    const std::size_t count = segments.best_count();

    place_to_keep(values_);
    improve();
    keep_outside_chains();
    improve();
    segments.place(4 * count);
    improve();
    Placement before;
    for_each_recomputation(values_, segments, count, [&] {
      before.take_from(values_);
      improve();
      before.give_to(values_);
    });
    if (place_lean_segments(values_, segments)) improve();
    if (estimator_.has_store()) {
      place_to_keep(values_);
      move_to_store(values_);
      improve();
      for (const std::size_t cuts : {4 * count, 2 * count, count}) {
        segments.place(cuts);
        move_to_store(values_);
        improve();
      }
      keep_outside_chains();
      move_to_store(values_);
      improve();
    }
    const double leaves = static_cast<double>(count) * static_cast<double>(count);
    const int most_levels = static_cast<int>(std::bit_width(count * count)) + 1;
    for (const int levels : {2, 3, most_levels}) {
      // Each level costs a forward pass, so it is tried only while nothing fits.
      if (found_) break;
      segments.place(std::max<std::size_t>(2, std::lround(std::pow(leaves, 1.0 / (levels + 1)))), levels);
      improve();
    }
    if (!found_) {
      OutOfMemory error(
          join({"Budget: this step does not fit in ", Bytes{bytes_}, "; the smallest budget that would is ",
                Bytes{smallest_}, ", counting all that is live. ", estimator_.live()}));
      error.smallest_budget = smallest_;
      throw error;
    }
    best_.give_to(values_);
  }

  /// Places the values as Keep does, but recomputes all those inside chains.
  [[gnu::cold]] void keep_outside_chains() {
    place_to_keep(values_);
    for (save::Value& value : values_) value.place = value.streamed ? save::Place::Recompute : value.place;
  }

  [[gnu::cold]] bool fits() {
    const Estimate estimate = estimator_.estimate();
    if (estimate.stored_bytes > store_bytes_) return false;
    smallest_ = std::min(smallest_, estimate.peak_bytes);
    if (estimate.peak_bytes > bytes_) {
      headroom_.end = std::min(headroom_.end, headroom_of(estimate.peak_bytes));
      return false;
    }
    headroom_.least = std::max(headroom_.least, headroom_of(estimate.peak_bytes));
    if (!found_ || estimate.cost < lowest_cost_) {
      best_.take_from(values_);
      lowest_cost_ = estimate.cost;
    }
    found_ = true;
    return true;
  }

  /// Makes two orders in which to upgrade values to Keep, both with cheap values last: the latest first, since the end
  /// of forward is the start of backward, and the most expensive per byte first.
  [[gnu::cold]] void order_upgrades() {
    for (int v = 0; v < std::ssize(values_); ++v) {
      if (values_[v].needed) by_worth_.push_back(by_position_.push_back(v));
    }
    const auto worth = [this](int v) { return values_[v].cost / static_cast<double>(values_[v].bytes + 1); };
    heap_sort(by_position_,
              [&](int a, int b) { return values_[a].cheap != values_[b].cheap ? values_[b].cheap : a > b; });
    heap_sort(by_worth_, [&](int a, int b) { return worth(a) != worth(b) ? worth(a) > worth(b) : a > b; });
  }

  /// Bisects for the longest run of upgrades that fits on top of the current placement.
  [[gnu::cold]] void improve() {
    if (!fits()) return;
    start_.take_from(values_);
    for (const List<int>* order : {&by_position_, &by_worth_}) {
      int low = 0;
      int high = order->size();
      for (int round = 0; round < 8 && low < high; ++round) {
        const int middle = (low + high + 1) / 2;
        start_.give_to(values_);
        for (int i = 0; i < middle; ++i) values_[(*order)[i]].place = save::Place::Keep;
        if (fits()) {
          low = middle;
        } else {
          high = middle - 1;
        }
      }
    }
  }

  std::span<save::Value> values_;
  Estimator& estimator_;
  std::size_t bytes_;
  std::size_t store_bytes_;
  List<int> by_position_;
  List<int> by_worth_;
  Placement start_;
  Placement best_;
  PlacementCache::Headroom headroom_;  // Where every try so far would have had the same outcome.
  bool found_ = false;
  double lowest_cost_ = 0;
  std::size_t smallest_ = std::numeric_limits<std::size_t>::max();
};

inline namespace engine {

/// Throws OutOfMemory, with the smallest budget, if no placement fits in `bytes` and sends at most
/// `store_bytes` to stores.
template <OnDemand = OnDemand{}>
void place_within(std::span<save::Value> values, Estimator& estimator, std::size_t bytes,
                  std::size_t store_bytes = no_limit) {
  BudgetSearch(values, estimator, bytes, store_bytes).run();
}
SLIMGRAD_ENTRY(place_within<>);

}  // namespace engine

}  // namespace slimgrad::detail
