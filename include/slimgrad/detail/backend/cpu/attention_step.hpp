#pragma once

// Attention for one query of each head, straight from the keys and values as they are stored.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "slimgrad/detail/backend/cpu/low_precision.hpp"

namespace slimgrad::detail::cpu {

/// The query heads of one key head, and a run of its keys. Keys and values are dense rows.
template <Real S>
struct AttentionRun {
  static constexpr Index most_keys = 256;

  const Computed<S>* queries;  // [heads, size]
  const S* keys;
  const S* values;
  const std::int64_t* segments;  // If not null, only the keys whose id is `segment` count.
  Index segment_stride;
  std::int64_t segment;
  Index heads, count, size, value_size;
  double scale, softcap;
  /// [heads, value_size + 2]: the weighted sum of the values, the largest score, and the sum of the weights.
  Computed<S>* results;
};

inline namespace SLIMGRAD_BUILD {

/// The dot products of `query` with `Count` consecutive rows.
template <int Count, Real S, std::same_as<Computed<S>> T>
SLIMGRAD_HOST_FN void score_keys(const T* query, const S* keys, Index size, T* scores) {
  using V = Simd<T>;
  V sums[Count];
  SLIMGRAD_UNROLL(4)
  for (int j = 0; j < Count; ++j) sums[j] = V(0);
  Index l = 0;
  for (; l + V::width <= size; l += V::width) {
    SLIMGRAD_UNROLL(4)
    for (int j = 0; j < Count; ++j) sums[j] = fma(V::load(query + l), V::load(keys + j * size + l), sums[j]);
  }
  SLIMGRAD_UNROLL(4)
  for (int j = 0; j < Count; ++j) scores[j] = sums[j].total();
  for (; l < size; ++l) {
    for (int j = 0; j < Count; ++j) scores[j] += query[l] * keys[j * size + l];
  }
}

/// `Packets` packets of the sum of the rows, each times its weight. A row of weight 0 may hold anything.
template <int Packets, Real S, std::same_as<Computed<S>> T>
SLIMGRAD_HOST_FN void weigh_values(const T* weights, Index count, const S* values, Index size, T* result) {
  using V = Simd<T>;
  V sums[Packets];
  SLIMGRAD_UNROLL(4)
  for (int j = 0; j < Packets; ++j) sums[j] = V(0);
  for (Index i = 0; i < count; ++i, values += size) {
    if (weights[i] == 0) continue;
    SLIMGRAD_UNROLL(4)
    for (int j = 0; j < Packets; ++j) sums[j] = fma(V(weights[i]), V::load(values + j * V::width), sums[j]);
  }
  SLIMGRAD_UNROLL(4)
  for (int j = 0; j < Packets; ++j) sums[j].store(result + j * V::width);
}

template <Real S>
void attend_to_run(const AttentionRun<S>& run) {
  using T = Computed<S>;
  using V = Simd<T>;
  const Index padded = round_up(run.count, V::width);
  for (Index head = 0; head < run.heads; ++head) {
    T scores[AttentionRun<S>::most_keys];
    const T* const query = run.queries + head * run.size;
    Index i = 0;
    for (; i + 4 <= run.count; i += 4) {
      // The first head brings the run into the cache for the others.
      for (Index at = 0; head == 0 && at < 4 * run.value_size; at += 64 / sizeof(S))
        __builtin_prefetch(run.values + i * run.value_size + at, 0, 2);
      score_keys<4>(query, run.keys + i * run.size, run.size, scores + i);
    }
    for (; i < run.count; ++i) score_keys<1>(query, run.keys + i * run.size, run.size, scores + i);
    std::fill(scores + run.count, scores + padded, T{0});
    for (i = 0; i < padded; i += V::width) {
      const V scaled = V::load(scores + i) * V(run.scale);
      (run.softcap > 0 ? V(run.softcap) * tanh(scaled / V(run.softcap)) : scaled).store(scores + i);
    }
    constexpr T hidden = -std::numeric_limits<T>::infinity();
    std::fill(scores + run.count, scores + padded, hidden);
    for (i = 0; run.segments != nullptr && i < run.count; ++i) {
      if (run.segment == 0 || run.segments[i * run.segment_stride] != run.segment) scores[i] = hidden;
    }
    V most(std::numeric_limits<T>::lowest());
    for (i = 0; i < padded; i += V::width) most = max(most, V::load(scores + i));
    T lanes[V::width];
    most.store(lanes);
    const T largest = *std::max_element(lanes, lanes + V::width);
    V total(0);
    for (i = 0; i < padded; i += V::width) {
      const V weights = exp(V::load(scores + i) - V(largest));
      weights.store(scores + i);
      total += weights;
    }

    T* const result = run.results + head * (run.value_size + 2);
    Index l = 0;
    for (; l + 4 * V::width <= run.value_size; l += 4 * V::width)
      weigh_values<4>(scores, run.count, run.values + l, run.value_size, result + l);
    for (; l + V::width <= run.value_size; l += V::width)
      weigh_values<1>(scores, run.count, run.values + l, run.value_size, result + l);
    for (; l < run.value_size; ++l) {
      result[l] = 0;
      for (i = 0; i < run.count; ++i)
        result[l] += scores[i] == 0 ? T{0} : scores[i] * run.values[i * run.value_size + l];
    }
    result[l] = largest;
    result[l + 1] = total.total();
  }
}

}  // namespace SLIMGRAD_BUILD
}  // namespace slimgrad::detail::cpu
