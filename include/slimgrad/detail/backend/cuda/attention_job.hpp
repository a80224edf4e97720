#pragma once

// What the fused attention kernels are given, and the rules for one score.

#include <cstdint>

#include "slimgrad/detail/backend/cuda/pack.hpp"
#include "slimgrad/detail/core/entry_points.hpp"

namespace slimgrad::detail::cuda {

/// Tensors are [batch, time, heads, size], and the statistics of rows [batch, heads, queries].
struct AttentionJob {
  static constexpr Index most_steps = Index{1} << 29;  // So that sums of positions fit in an int.
  static constexpr Index most_size = 128;

  PackOperand<float> q, k, v, result;
  PackOperand<float> incoming, of_q, of_k, of_v;  // Only backward has these, and the last three may be missing.
  float* maxima;
  float* inverse_totals;
  const float* deltas;  // Each row's result times its gradient.
  Index batch;
  int queries, keys, heads, group, size, value_size;
  int behind, ahead;  // How far before and past its own place a query may see. The last query is at the last key.
  // These four may be missing. The first two are [batch, keys], and share their strides.
  const std::int64_t* segments;
  Address<const float> mask;
  Index label_strides[2];
  Address<const float> bias;
  Index bias_strides[4];
  Address<const float> sinks;
  Index sink_stride;
  float scale, softcap, dropout;
  float lowest;
  RandomKey key;

  /// A query sees a key with its own label, unless that is 0.
  [[nodiscard]] __device__ __forceinline__ std::int64_t label(Index sequence, int step, bool of_key) const {
    if (step >= (of_key ? keys : queries)) return 0;
    const Index at = sequence * label_strides[0] + (of_key ? step : step + keys - queries) * label_strides[1];
    if (segments != nullptr) return segments[at];
    return of_key && mask && mask.get(at) == 0 ? 0 : 1;
  }

  [[nodiscard]] __device__ __forceinline__ bool is_near(int query, int other) const {
    const int distance = other - (query + keys - queries);
    return distance >= -behind && distance <= ahead;
  }

  [[nodiscard]] __device__ __forceinline__ bool only_scales() const { return softcap == 0 && dropout == 0 && !bias; }

  [[nodiscard]] __device__ __forceinline__ Index row_of(Index sequence, int head, int query) const {
    return (sequence * heads + head) * queries + query;
  }
};

struct Score {
  float value;
  float slope;  // Against the dot product.
  float kept;   // Dropout's factor.
};

/// With a cap, a bias or dropout. A thread has dozens of scores, which share one copy of this.
template <OnDemand = OnDemand{}>
__device__ __attribute__((noinline)) Score adjusted(const AttentionJob& job, float dot, Index sequence, int head,
                                                    int query, int key) {
  Score score{dot * job.scale, job.scale, 1};
  if (job.softcap > 0) {
    const float capped = std::tanh(score.value / job.softcap);
    score = {capped * job.softcap, (1 - capped * capped) * job.scale, 1};
  }
  const Index* const strides = job.bias_strides;
  if (job.bias)
    score.value += job.bias.get(sequence * strides[0] + head * strides[1] + query * strides[2] + key * strides[3]);
  if (job.dropout > 0) {
    const Index at = job.row_of(sequence, head, query) * job.keys + key;
    score.kept =
        to_uniform<float>(word_of(RandomBlocks<1>(job.key, at / 4), at)) < job.dropout ? 0 : 1 / (1 - job.dropout);
  }
  return score;
}

}  // namespace slimgrad::detail::cuda
