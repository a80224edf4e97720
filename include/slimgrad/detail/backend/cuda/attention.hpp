#pragma once

// Fused attention, after FlashAttention-2 (Dao, 2023). One launch covers every sequence and head. A block owns 64 steps
// of one side, queries or keys, and tiles of the other side pass through its shared memory. Backward takes each side in
// turn, so it needs no atomics, and its sums repeat exactly.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "slimgrad/detail/backend/cuda/attention_job.hpp"
#include "slimgrad/detail/backend/cuda/warp_products.hpp"
#include "slimgrad/detail/backend/lane.hpp"

namespace slimgrad::detail::cuda {

enum class AttentionPass : std::uint8_t { Forward, Queries, Keys };

inline constexpr int attention_steps = 64;
inline constexpr int attention_threads = attention_steps / 16 * warp_size;

/// A block's shared memory. Heads are padded with zeros to `Size`.
template <Real S, int Size>
struct alignas(16) AttentionRoom {
  static constexpr int count = Size * sizeof(S) <= 128 ? 64 : 32;  // The steps of a tile.
  using Products = WarpProducts<S, Size, count>;

  S tile[2][count * Products::pitch];  // Keys and values, or queries and the result's gradient.
  std::int64_t labels[count];
  float maxima[count], inverse_totals[count], deltas[count];
  S own[2][attention_steps * Products::pitch];  // The reverse. Forward has only the first.

  static constexpr std::size_t bytes(AttentionPass pass) {
    return sizeof(AttentionRoom) - (pass == AttentionPass::Forward ? sizeof(own[1]) : 0);
  }
};

template <Real S, int Size, AttentionPass Pass>
class AttentionBlock {
 public:
  /// With a causal mask the last queries and the first keys have the most work, so they go first.
  __device__ __forceinline__ AttentionBlock(const AttentionJob& job, Index number)
      : job_(job), steps_(owns_keys ? job.keys : job.queries) {
    const int heads = owns_keys ? job.heads / job.group : job.heads;
    const auto part = static_cast<int>(number / (job.batch * heads));
    sequence_ = number / heads % job.batch;
    head_ = static_cast<int>(number % heads);
    first_ = (owns_keys ? part : (steps_ - 1) / attention_steps - part) * attention_steps;
    last_ = (first_ + attention_steps < steps_ ? first_ + attention_steps : steps_) - 1;
  }

  __device__ __forceinline__ void run() {
    open();
    const int shift = owns_keys ? job_.queries - job_.keys : job_.keys - job_.queries;
    const int begin = first_ + shift - (owns_keys ? job_.ahead : job_.behind);
    const int reach = last_ + shift + (owns_keys ? job_.behind : job_.ahead);
    const int others = owns_keys ? job_.queries : job_.keys;
    SLIMGRAD_KEEP_ROLLED
    for (int member = 0; member < (owns_keys ? job_.group : 1); ++member) {
      SLIMGRAD_KEEP_ROLLED
      for (int start = begin > 0 ? begin : 0; start <= reach && start < others; start += count)
        take_tile(owns_keys ? head_ * job_.group + member : head_, start);
    }
    close();
  }

 private:
  using Room = AttentionRoom<S, Size>;
  using Products = typename Room::Products;
  static constexpr bool is_forward = Pass == AttentionPass::Forward;
  static constexpr bool owns_keys = Pass == AttentionPass::Keys;
  static constexpr int count = Room::count;
  static constexpr int pitch = Products::pitch;
  static constexpr int width = pack_width<float>;
  static constexpr float log2e = 1.44269504F;  // NOLINT(modernize-use-std-numbers): device code cannot name those

  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ __forceinline__ static int warp_row() { return thread() / warp_size * 16; }
  /// The row of the block, and the column, of element i of a flattened product.
  __device__ __forceinline__ static int row_of(int i) { return warp_row() + thread() % warp_size / 4 + i / 2 % 2 * 8; }
  __device__ __forceinline__ static int column_of(int i) { return i / 4 * 8 + thread() % 4 * 2 + i % 2; }

  [[nodiscard]] __device__ __forceinline__ Index offset(const PackOperand<float>& of, int head, int step,
                                                        int column) const {
    return sequence_ * of.strides[0] + step * of.strides[1] + head * of.strides[2] + column * of.step;
  }

  /// A step whose label is 0 becomes zeros, because a weight of 0 would not hide a NaN there.
  template <int Rows>
  __device__ __forceinline__ void stage(const PackOperand<float>& from, int size, int head, int first, bool of_keys,
                                        S* to) const {
    using Stored = Packed<16>;
    constexpr int run = sizeof(Stored) / sizeof(S);
    if (from.aligned && from.data.type == type_of<S> && size % run == 0) {
      SLIMGRAD_UNROLL(1)
      for (int done = 0; done < Rows * Size / run; done += attention_threads) {
        const int row = (done + thread()) / (Size / run);
        const int column = (done + thread()) % (Size / run) * run;
        Stored stored{};
        if (column < size && job_.label(sequence_, first + row, of_keys) != 0)
          stored = *reinterpret_cast<const Stored*>(from.data.as<S>() + offset(from, head, first + row, column));
        *reinterpret_cast<Stored*>(to + (row * pitch + column)) = stored;
      }
      return;
    }
    SLIMGRAD_KEEP_ROLLED
    for (int i = thread(); i < Rows * Size; i += attention_threads) {
      const bool shown = i % Size < size && job_.label(sequence_, first + i / Size, of_keys) != 0;
      to[i / Size * pitch + i % Size] = shown ? from.data.get(offset(from, head, first + i / Size, i % Size)) : 0.0F;
    }
  }

  __device__ __forceinline__ void open() {
    __syncthreads();
    stage<attention_steps>(owns_keys ? job_.k : job_.q, job_.size, head_, first_, owns_keys, room_.own[0]);
    if constexpr (!is_forward)
      stage<attention_steps>(owns_keys ? job_.v : job_.incoming, job_.value_size, head_, first_, owns_keys,
                             room_.own[1]);
    least_label_ = most_label_ = job_.label(sequence_, first_, owns_keys);
    const auto cover = [&](std::int64_t least, std::int64_t most) {
      least_label_ = least < least_label_ ? least : least_label_;
      most_label_ = most > most_label_ ? most : most_label_;
    };
    for (int step = first_ + thread() % warp_size; step <= last_; step += warp_size)
      cover(job_.label(sequence_, step, owns_keys), job_.label(sequence_, step, owns_keys));
    for (int distance = 1; distance < warp_size && (job_.segments != nullptr || job_.mask); distance *= 2)
      cover(__shfl_xor_sync(whole_warp, least_label_, distance), __shfl_xor_sync(whole_warp, most_label_, distance));
    SLIMGRAD_UNROLL(1)
    for (int r = 0; r < 2; ++r) {
      const int step = first_ + row_of(2 * r);
      labels_[r] = job_.label(sequence_, step, owns_keys);
      if constexpr (is_forward) {
        // A sink is a score with no value, from which the softmax starts.
        const float sink = job_.sinks ? job_.sinks.get(head_ * job_.sink_stride) : job_.lowest;
        maxima_[r] = sink < job_.lowest ? job_.lowest : sink;
        totals_[r] = job_.sinks && thread() % 4 == 0 ? 1 : 0;
      } else if (!owns_keys && step <= last_) {
        read_statistics(head_, step, maxima_[r], totals_[r], deltas_[r]);
      }
    }
  }

  __device__ __forceinline__ void read_statistics(int head, int query, float& maximum, float& inverse_total,
                                                  float& delta) const {
    const Index row = job_.row_of(sequence_, head, query);
    maximum = job_.maxima[row];
    inverse_total = job_.inverse_totals[row];
    delta = job_.deltas[row];
  }

  /// `head` is that of the queries. Every warp finds out by itself whether the labels hide all of the tile, or none.
  __device__ __forceinline__ void take_tile(int head, int start) {
    bool meets = false;
    bool differs = least_label_ != most_label_;
    for (int step = start + thread() % warp_size; step < start + count; step += warp_size) {
      const std::int64_t label = job_.label(sequence_, step, !owns_keys);
      meets = meets || (label != 0 && label >= least_label_ && label <= most_label_);
      differs = differs || label != least_label_;
    }
    if (__any_sync(whole_warp, meets) == 0) return;
    const auto is_near = [&](int own, int other) {
      return owns_keys ? job_.is_near(other, own) : job_.is_near(own, other);
    };
    const bool is_plain = __any_sync(whole_warp, differs) == 0 && job_.only_scales() &&
                          is_near(first_, start + count - 1) && is_near(last_, start);

    __syncthreads();
    const int tile_head = owns_keys ? head : head / job_.group;
    stage<count>(owns_keys ? job_.q : job_.k, job_.size, tile_head, start, !owns_keys, room_.tile[0]);
    stage<count>(owns_keys ? job_.incoming : job_.v, job_.value_size, tile_head, start, !owns_keys, room_.tile[1]);
    if (const int i = thread(); i < count) {
      room_.labels[i] = job_.label(sequence_, start + i, !owns_keys);
      if (owns_keys && start + i < job_.queries)
        read_statistics(head, start + i, room_.maxima[i], room_.inverse_totals[i], room_.deltas[i]);
    }
    __syncthreads();
    if (first_ + warp_row() > last_) return;

    float scores[count / 8][4] = {};
    Products::add_dots(room_.own[0] + warp_row() * pitch, room_.tile[0], scores);
    // Calls `visit(i, whether it is seen, score)` for each element.
    const auto for_each_score = [&](auto visit) {
      if (is_plain) {
        SLIMGRAD_UNROLL(1)
        for (int i = 0; i < count / 2; ++i) visit(i, true, Score{scores[i / 4][i % 4] * job_.scale, job_.scale, 1});
        return;
      }
      SLIMGRAD_UNROLL(1)
      for (int i = 0; i < count / 2; ++i) {
        const int own = first_ + row_of(i);
        const int other = start + column_of(i);
        const std::int64_t label = labels_[i / 2 % 2];
        const bool seen = label != 0 && label == room_.labels[column_of(i)] && is_near(own, other);
        Score score{scores[i / 4][i % 4] * job_.scale, job_.scale, 1};
        if (seen && !job_.only_scales())
          score =
              adjusted<>(job_, scores[i / 4][i % 4], sequence_, head, owns_keys ? other : own, owns_keys ? own : other);
        visit(i, seen, score);
      }
    };
    if constexpr (is_forward) {
      weigh(scores, for_each_score);
    } else {
      differentiate(scores, for_each_score);
    }
  }

  /// The online softmax. A thread keeps its own part of each row's total.
  template <std::copy_constructible ForEach>
  __device__ __forceinline__ void weigh(float (&scores)[count / 8][4], ForEach for_each_score) {
    float top[] = {maxima_[0], maxima_[1]};
    unsigned dropped = 0;
    for_each_score([&](int i, bool seen, const Score& score) {
      scores[i / 4][i % 4] = seen ? score.value : -static_cast<float>(infinity);
      top[i / 2 % 2] = std::fmax(top[i / 2 % 2], scores[i / 4][i % 4]);
      dropped |= (score.kept == 0 ? 1U : 0U) << i;
    });
    float factors[2];
    SLIMGRAD_UNROLL(1)
    for (int r = 0; r < 2; ++r) {
      for (int distance = 1; distance < 4; distance *= 2)
        top[r] = std::fmax(top[r], __shfl_xor_sync(whole_warp, top[r], distance));
      factors[r] = std::exp2((maxima_[r] - top[r]) * log2e);
      maxima_[r] = top[r];
      totals_[r] *= factors[r];
    }
    SLIMGRAD_UNROLL(1)
    for (int i = 0; i < Size / 2; ++i) sums_[0][i / 4][i % 4] *= factors[i / 2 % 2];
    SLIMGRAD_UNROLL(1)
    for (int i = 0; i < count / 2; ++i) {
      const float weight = std::exp2((scores[i / 4][i % 4] - top[i / 2 % 2]) * log2e);
      totals_[i / 2 % 2] += weight;
      scores[i / 4][i % 4] = (dropped >> i & 1U) != 0 ? 0 : weight;
    }
    Products::add_product(scores, room_.tile[1], sums_[0]);
  }

  template <std::copy_constructible ForEach>
  __device__ __forceinline__ void differentiate(float (&scores)[count / 8][4], ForEach for_each_score) {
    float gradients[count / 8][4] = {};
    Products::add_dots(room_.own[1] + warp_row() * pitch, room_.tile[1], gradients);
    for_each_score([&](int i, bool seen, const Score& score) {
      const float maximum = owns_keys ? room_.maxima[column_of(i)] : maxima_[i / 2 % 2];
      const float inverse_total = owns_keys ? room_.inverse_totals[column_of(i)] : totals_[i / 2 % 2];
      const float delta = owns_keys ? room_.deltas[column_of(i)] : deltas_[i / 2 % 2];
      const float weight = std::exp2((std::fmin(score.value, maximum) - maximum) * log2e) * inverse_total;
      float& gradient = gradients[i / 4][i % 4];
      gradient = seen ? weight * (gradient * score.kept - delta) * score.slope : 0;
      scores[i / 4][i % 4] = seen ? weight * score.kept : 0;
    });
    Products::add_product(gradients, room_.tile[0], sums_[0]);
    if constexpr (owns_keys) Products::add_product(scores, room_.tile[1], sums_[1]);
  }

  /// A row that may see no key has a total of 0, and gives zeros. Results leave through shared memory, in whole packs.
  __device__ __forceinline__ void close() {
    float factors[] = {1, 1};
    SLIMGRAD_UNROLL(1)
    for (int r = 0; r < (is_forward ? 2 : 0); ++r) {
      for (int distance = 1; distance < 4; distance *= 2)
        totals_[r] += __shfl_xor_sync(whole_warp, totals_[r], distance);
      const float inverse = totals_[r] == 0 ? 0 : 1 / totals_[r];
      factors[r] = job_.dropout < 1 ? inverse / (1 - job_.dropout) : 0;
      if (first_ + row_of(2 * r) > last_ || thread() % 4 != 0) continue;
      job_.maxima[job_.row_of(sequence_, head_, first_ + row_of(2 * r))] = maxima_[r];
      job_.inverse_totals[job_.row_of(sequence_, head_, first_ + row_of(2 * r))] = inverse;
    }
    __syncthreads();
    SLIMGRAD_UNROLL(1)
    for (int i = 0; i < Size / 2; ++i) {
      room_.own[0][row_of(i) * pitch + column_of(i)] = sums_[0][i / 4][i % 4] * factors[i / 2 % 2];
      if constexpr (owns_keys) room_.own[1][row_of(i) * pitch + column_of(i)] = sums_[1][i / 4][i % 4];
    }
    __syncthreads();
    SLIMGRAD_KEEP_ROLLED
    for (int which = 0; which < (owns_keys ? 2 : 1); ++which) {
      const PackOperand<float>& to = is_forward   ? job_.result
                                     : !owns_keys ? job_.of_q
                                     : which == 0 ? job_.of_k
                                                  : job_.of_v;
      const int size = is_forward || which == 1 ? job_.value_size : job_.size;
      SLIMGRAD_KEEP_ROLLED
      for (int i = thread() * width; to.data && first_ + i / Size <= last_; i += attention_threads * width) {
        if (i % Size >= size) continue;
        Pack<float> pack;
        for (int j = 0; j < width; ++j) pack.items[j] = room_.own[which][i / Size * pitch + i % Size + j];
        store(to, offset(to, head_, first_ + i / Size, i % Size), pack_size<width>(size - i % Size), pack);
      }
    }
  }

  const AttentionJob& job_;
  Room& room_ = *static_cast<Room*>(shared_memory());
  int steps_;  // Of the block's own side.
  Index sequence_;
  int head_;
  int first_;
  int last_;
  std::int64_t least_label_ = 0;
  std::int64_t most_label_ = 0;
  // For each of the thread's two rows. In backward the totals are their inverses.
  std::int64_t labels_[2] = {};
  float maxima_[2] = {};
  float totals_[2] = {};
  float deltas_[2] = {};
  float sums_[owns_keys ? 2 : 1][Size / 8][4] = {};  // The result, or gradients.
};

template <Real S, int Size, AttentionPass Pass>
__global__ void __launch_bounds__(attention_threads)
    attention_kernel(const __grid_constant__ AttentionJob job, Index blocks) {
  for (Index number = blockIdx.x; number < blocks; number += gridDim.x)
    AttentionBlock<S, Size, Pass>(job, number).run();
}

/// The shared memory that attention needs at the most, for heads of that size whose elements are held as `type`.
inline std::size_t attention_shared_bytes(Type type, Index size) {
  constexpr AttentionPass pass = AttentionPass::Keys;
  if (type == Type::Bfloat16)
    return size <= 64 ? AttentionRoom<bfloat16, 64>::bytes(pass) : AttentionRoom<bfloat16, 128>::bytes(pass);
  return size <= 64 ? AttentionRoom<float, 64>::bytes(pass) : AttentionRoom<float, 128>::bytes(pass);
}

template <Real S, int Size, AttentionPass Pass>
void launch_attention(const AttentionJob& job) {
  const Index blocks = Pass == AttentionPass::Keys
                           ? job.batch * (job.heads / job.group) * ceil_div(job.keys, attention_steps)
                           : job.batch * job.heads * ceil_div(job.queries, attention_steps);
  launch(attention_kernel<S, Size, Pass>, blocks, 1, {attention_threads, AttentionRoom<S, Size>::bytes(Pass)}, job,
         blocks);
}

template <AttentionPass Pass>
void attend(const AttentionJob& job, Type type) {
  const bool is_small = std::max(job.size, job.value_size) <= 64;
  if (type == Type::Bfloat16)
    return is_small ? launch_attention<bfloat16, 64, Pass>(job) : launch_attention<bfloat16, 128, Pass>(job);
  is_small ? launch_attention<float, 64, Pass>(job) : launch_attention<float, 128, Pass>(job);
}

}  // namespace slimgrad::detail::cuda
