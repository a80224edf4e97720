#pragma once

// Attention for one query of each head, straight from the keys and values as they are stored.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#include "slimgrad/detail/backend/cpu/gemm_kernels.hpp"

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

/// Takes `Heads` query heads together, so that each key and value is loaded once for all of them.
template <Real S, int Heads>
class HeadsOfRun {
 public:
  HeadsOfRun(const AttentionRun<S>& run, Index first)
      : run_(run), queries_(run.queries + first * run.size), results_(run.results + first * (run.value_size + 2)) {}

  void attend() {
    Index i = 0;
    for (; i + together <= run_.count; i += together) score<together>(i);
    for (; i < run_.count; ++i) score<1>(i);
    for (int head = 0; head < Heads; ++head) turn_into_weights(scores_[head], result(head) + run_.value_size);
    Index l = 0;
    for (; l + together * V::width <= run_.value_size; l += together * V::width) weigh<together>(l);
    for (; l + V::width <= run_.value_size; l += V::width) weigh<1>(l);
    for (; l < run_.value_size; ++l) {
      for (int head = 0; head < Heads; ++head) {
        T sum = 0;
        for (i = 0; i < run_.count; ++i)
          sum += is_hidden(i) ? T{0} : scores_[head][i] * run_.values[i * run_.value_size + l];
        result(head)[l] = sum;
      }
    }
  }

 private:
  using T = Computed<S>;
  using V = Simd<T>;
  static constexpr int together = vector_registers / 8;

  [[nodiscard]] T* result(int head) const { return results_ + head * (run_.value_size + 2); }

  [[nodiscard]] bool is_hidden(Index key) const {
    return run_.segments != nullptr && (run_.segment == 0 || run_.segments[key * run_.segment_stride] != run_.segment);
  }

  template <int Keys>
  SLIMGRAD_HOST_FN void score(Index first) {
    const Index size = run_.size;
    const S* const keys = run_.keys + first * size;
    for (Index at = 0; at < Keys * size; at += 64 / sizeof(S))
      SLIMGRAD_PREFETCH(keys + prefetch_distance / sizeof(S) + at);
    prefetch_run(run_.values + first * run_.value_size, Keys * run_.value_size);
    V sums[Heads][Keys];
    SLIMGRAD_UNROLL(16)
    for (int i = 0; i < Heads * Keys; ++i) sums[i / Keys][i % Keys] = V(0);
    Index l = 0;
    for (; l + V::width <= size; l += V::width) {
      SLIMGRAD_UNROLL(4)
      for (int j = 0; j < Keys; ++j) {
        const V key = V::load(keys + j * size + l);
        SLIMGRAD_UNROLL(4)
        for (int head = 0; head < Heads; ++head)
          sums[head][j] = fma(V::load(queries_ + head * size + l), key, sums[head][j]);
      }
    }
    if constexpr (Heads > 1 && V::width == 4 * Keys) {
      V rows[V::width];
      SLIMGRAD_UNROLL(16)
      for (int i = 0; i < V::width; ++i) rows[i] = i < Heads * Keys ? sums[i / Keys][i % Keys] : V(0);
      T totals[V::width];
      V::totals(rows).store(totals);
      SLIMGRAD_UNROLL(4)
      for (int head = 0; head < Heads; ++head) memcpy(&scores_[head][first], totals + head * Keys, Keys * sizeof(T));
    } else {
      SLIMGRAD_UNROLL(16)
      for (int i = 0; i < Heads * Keys; ++i) scores_[i / Keys][first + i % Keys] = sums[i / Keys][i % Keys].total();
    }
    for (; l < size; ++l) {
      for (int i = 0; i < Heads * Keys; ++i)
        scores_[i / Keys][first + i % Keys] += queries_[i / Keys * size + l] * keys[i % Keys * size + l];
    }
  }

  /// `statistics` gets the largest score and the sum of the weights.
  [[gnu::noinline]] void turn_into_weights(T* scores, T* statistics) const {
    const Index padded = round_up(run_.count, V::width);
    std::fill(scores + run_.count, scores + padded, T{0});
    for (Index i = 0; i < padded; i += V::width) {
      const V scaled = V::load(scores + i) * V(run_.scale);
      (run_.softcap > 0 ? V(run_.softcap) * tanh(scaled / V(run_.softcap)) : scaled).store(scores + i);
    }
    for (Index i = run_.segments != nullptr ? 0 : run_.count; i < padded; ++i) {
      if (i >= run_.count || is_hidden(i)) scores[i] = -std::numeric_limits<T>::infinity();
    }
    V most(std::numeric_limits<T>::lowest());
    for (Index i = 0; i < padded; i += V::width) most = max(most, V::load(scores + i));
    T lanes[V::width];
    most.store(lanes);
    statistics[0] = *std::max_element(lanes, lanes + V::width);
    V total(0);
    for (Index i = 0; i < padded; i += V::width) {
      const V weights = exp(V::load(scores + i) - V(statistics[0]));
      weights.store(scores + i);
      total += weights;
    }
    statistics[1] = total.total();
  }

  /// Sums some packets of the values. Those of a hidden key may hold anything.
  template <int Packets>
  SLIMGRAD_HOST_FN void weigh(Index first) const {
    V sums[Heads][Packets];
    SLIMGRAD_UNROLL(16)
    for (int i = 0; i < Heads * Packets; ++i) sums[i / Packets][i % Packets] = V(0);
    for (Index i = 0; i < run_.count; ++i) {
      if (is_hidden(i)) continue;
      SLIMGRAD_UNROLL(4)
      for (int j = 0; j < Packets; ++j) {
        const V value = V::load(run_.values + i * run_.value_size + first + j * V::width);
        SLIMGRAD_UNROLL(4)
        for (int head = 0; head < Heads; ++head) sums[head][j] = fma(V(scores_[head][i]), value, sums[head][j]);
      }
    }
    SLIMGRAD_UNROLL(16)
    for (int i = 0; i < Heads * Packets; ++i)
      sums[i / Packets][i % Packets].store(result(i / Packets) + first + i % Packets * V::width);
  }

  const AttentionRun<S>& run_;
  const T* queries_;
  T* results_;
  T scores_[Heads][AttentionRun<S>::most_keys];
};

template <Real S>
void attend_to_run(const AttentionRun<S>& run) {
  Index head = 0;
  for (; head + 4 <= run.heads && (run.heads - head) % 3 != 0; head += 4) HeadsOfRun<S, 4>(run, head).attend();
  for (; head + 3 <= run.heads; head += 3) HeadsOfRun<S, 3>(run, head).attend();
  for (; head < run.heads; ++head) HeadsOfRun<S, 1>(run, head).attend();
}

}  // namespace SLIMGRAD_BUILD
}  // namespace slimgrad::detail::cpu
