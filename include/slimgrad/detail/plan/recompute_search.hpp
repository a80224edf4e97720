#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "slimgrad/detail/core/digest.hpp"
#include "slimgrad/detail/plan/keep.hpp"
#include "slimgrad/detail/plan/placement_cache.hpp"
#include "slimgrad/detail/plan/segments.hpp"

namespace slimgrad::detail {

/// Makes values of at least `least_bytes` transient, so that a run of them is never live together. A convolution, its
/// norm and its activation on large images are such a run, and no cut between segments makes it smaller. Returns
/// whether any was.
[[gnu::cold]] inline bool make_large_values_transient(std::span<save::Value> values, std::size_t least_bytes,
                                                      bool only_cheap) {
  constexpr int longest_run = 3;  // Each is recomputed for every later one, so the work is the square of this.
  List<int> run(std::ssize(values));
  bool found = false;
  for (Index v = 0; v < std::ssize(values); ++v) {
    save::Value& value = values[v];
    if (value.bytes < least_bytes || value.streamed || value.exported || (only_cheap && !value.cheap)) continue;
    int before = 0;
    for (const int operand : value.operands)
      before = std::max(before, operand == save::Value::foreign ? longest_run : run[operand]);
    if (before == longest_run) continue;
    run[v] = before + 1;
    value.place = save::Place::Recompute;
    value.tier = transient_tier;
    found = true;
  }
  return found;
}

/// Calls `judge()` with each of Recompute's placements but Keep's, the cheapest first.
[[gnu::cold]] inline void for_each_recomputation(std::span<save::Value> values, const Segments& segments,
                                                 std::size_t count, FunctionRef<void()> judge) {
  std::size_t largest = 0;
  std::size_t total = 0;
  for (const save::Value& value : values) {
    if (!value.needed || value.streamed) continue;
    largest = std::max(largest, value.bytes);
    total += value.bytes;
  }
  segments.place(count);
  judge();
  // Where all values are small beside their total, segments do all that can be done.
  if (32 * largest < total) return;
  if (make_large_values_transient(values, largest / 2, true)) judge();
  if (!make_large_values_transient(values, largest / 2, false)) return;
  judge();
  // The others need cuts of their own.
  const Segments others(values, largest / 2);
  others.place(2 * others.best_count());
  make_large_values_transient(values, largest / 2, false);
  judge();
  if (!others.place_unevenly()) return;
  make_large_values_transient(values, largest / 2, false);
  judge();
}

/// Cuts unevenly: the first segments can be long, since they are redone when most stored values are gone. As under
/// Keep, a value is transient if it is cheap to redo from values that are there anyway. False if there are no values,
/// or too many.
[[gnu::cold]] inline bool place_lean_segments(std::span<save::Value> values, const Segments& segments) {
  if (!segments.place_unevenly()) return false;
  const auto stays = [&](int v) {
    if (v == save::Value::foreign) return false;
    return values[v].place == save::Place::Keep || (values[v].needed && values[v].tier != transient_tier);
  };
  for (save::Value& value : values) {
    if (value.place != save::Place::Recompute || !value.cheap || value.streamed) continue;
    if (std::all_of(value.operands.begin(), value.operands.end(), stays)) value.tier = transient_tier;
  }
  return true;
}

/// Trades memory and work against each other, and takes the placement with the least product of the two, weights
/// included. Shorter segments store more values, but redo fewer: backward never reads the last product of a segment.
/// Lean ones store fewer and redo more. `best` and `chosen` start as the even segments with the lowest peak, and the
/// step may add at most `most_growth`.
[[gnu::cold]] inline void try_other_segments(std::span<save::Value> values, const Segments& segments, std::size_t count,
                                             Estimator& estimator, Estimate chosen, std::size_t most_growth,
                                             Placement& best) {
  double forward = 0;
  for (const save::Value& value : values) forward += value.streamed ? 0 : value.cost;
  const auto growth = [&](const Estimate& estimate) { return estimate.peak_bytes - estimator.live().total; };
  // Backward is taken as twice forward.
  const auto price = [&](const Estimate& estimate) {
    return static_cast<double>(estimator.resident_bytes() + growth(estimate)) * (estimate.cost + 2 * forward);
  };
  const auto judge = [&] {
    const Estimate estimate = estimator.estimate();
    if (growth(estimate) > most_growth || price(estimate) >= price(chosen)) return;
    best.take_from(values);
    chosen = estimate;
  };
  for (const std::size_t more : {count + (count + 1) / 2, 2 * count + count / 4}) {
    segments.place(more);
    judge();
  }
  if (place_lean_segments(values, segments)) judge();
}

inline namespace engine {

/// Recompute's search. It schedules each placement exactly, Keep's first, and takes the one with the lowest peak. Going
/// beyond plain segments must save a twentieth of what the step adds, for at most a quarter more forward work. If plain
/// segments win, other ones are weighed against them, and may add up to a quarter more.
template <OnDemand = OnDemand{}>
void place_lowest(std::span<save::Value> values, Estimator& estimator) {
  const std::uint64_t key = Digest().add(estimator.fingerprint(), 'R').value;
  if (PlacementCache::all().recall(key, 0, values)) return;
  Placement best;
  place_to_keep(values);
  best.take_from(values);
  std::size_t lowest = estimator.estimate().peak_bytes - estimator.live().total;
  lowest +=
      estimator.is_region() ? 1 : 0;  // The user asked to recompute a region, so Keep must be better to win there.

  const std::size_t kept = lowest;

  double cost = 0;  // Of the best, unless that is Keep.
  std::optional<Estimate> plain;
  bool plain_wins = false;
  const Segments segments(values);
  const std::size_t count = segments.best_count();
  for_each_recomputation(values, segments, count, [&] {
    const Estimate estimate = estimator.estimate();
    const std::size_t growth = estimate.peak_bytes - estimator.live().total;
    const bool is_lower = growth < (plain ? lowest - lowest / 20 : lowest);
    if ((is_lower && estimate.cost <= 1.25 * plain.value_or(estimate).cost) ||
        (growth <= lowest && estimate.cost < cost)) {
      best.take_from(values);
      lowest = growth;
      cost = estimate.cost;
      plain_wins = !plain;
    }
    plain = plain.value_or(estimate);
  });
  if (plain && plain_wins && lowest < kept && !estimator.is_region())
    try_other_segments(values, segments, count, estimator, *plain, std::min(kept - 1, lowest + lowest / 4), best);
  best.give_to(values);
  PlacementCache::all().remember(key, {}, values);
}
SLIMGRAD_ENTRY(place_lowest<>);

}  // namespace engine

}  // namespace slimgrad::detail
