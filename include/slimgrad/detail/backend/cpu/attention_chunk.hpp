#pragma once

// Fused attention for a chunk of one head's queries, forward and backward. Scores are held transposed, with a query in
// each lane, so the softmax never reduces across lanes. Operands of any precision and strides are staged as float.
// With `Pairs`, they are then packed two terms to a float for the products, which rounds the weights to bfloat16.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "slimgrad/detail/backend/cpu/staged.hpp"
#include "slimgrad/detail/backend/operands.hpp"

namespace slimgrad::detail::cpu {

/// Views are [time, size]. Those of keys and values have all the keys, and the others only this chunk's queries.
struct AttentionChunk {
  static constexpr Index block_queries = 64;
  static constexpr Index block_keys = 96;
  static constexpr Index most_queries = 4 * block_queries;

  Region<const float> q, k, v;
  Region<float> result;
  float* maxima;
  float* inverse_totals;
  std::span<const Range> seen;  // The keys that each query may see, before labels.
  Region<const float> labels;   // [keys, 1], if there are any. A key with a label of 0 is padding.
  const float* query_labels;    // If not null, a query sees only keys with its own label.
  Region<const float> bias;     // [queries, keys], if there is one. It does not go with a soft cap.
  const float* sink;            // Null if there is none.
  float scale;
  float softcap;
  float* scratch;
  // Only backward has these. The last four are added to, and may be missing.
  Region<const float> incoming{};
  Region<float> of_q{}, of_k{}, of_v{};
  float* of_sink = nullptr;

  /// The least range that covers both.
  static Range hull(Range a, Range b) {
    if (a.begin >= a.end || b.begin >= b.end) return a.begin < a.end ? a : b;
    return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
  }

  /// The distance between staged rows: whole tiles, and an odd number of cache lines.
  static constexpr Index pitch(Index columns) { return round_up(columns, 64) + 16; }

  /// The floats of scratch for a block of queries, and for a block of keys.
  static constexpr Index query_scratch(Index size, Index value_size, bool backward) {
    const Index both = (round_up(size, 16) + round_up(value_size, 16)) * pitch(block_queries) + 6 * block_queries;
    if (!backward) return both;
    return both + round_up(size, 16) * pitch(block_queries) + block_queries * (pitch(size) + pitch(value_size));
  }
  static constexpr Index key_scratch(Index size, Index value_size, bool backward) {
    const Index operands = block_keys * (pitch(size) + pitch(value_size) + pitch(block_queries));
    return backward ? 2 * operands + block_keys / 2 * (pitch(size) + pitch(block_queries)) : operands;
  }
  static constexpr Index bias_scratch() {
    return block_queries * pitch(block_keys) + block_keys * pitch(block_queries);
  }
};

inline namespace SLIMGRAD_BUILD {

template <std::same_as<float> T, bool Pairs>
class ChunkAttention {
 public:
  explicit ChunkAttention(const AttentionChunk& chunk)
      : chunk_(chunk),
        size_(chunk.q.shape()[1]),
        value_size_(chunk.v.shape()[1]),
        scale_(chunk.softcap > 0 || chunk.bias ? 1 : chunk.scale),
        room_(chunk.scratch) {
    const bool backward = static_cast<bool>(chunk.incoming);
    keys_ = take(block_keys, size_);
    values_ = take(block_keys, value_size_);
    weights_ = take(block_keys, block_queries);
    if (backward) {
      of_keys_ = take(block_keys, size_);
      of_values_ = take(block_keys, value_size_);
      of_scores_ = take(block_keys, block_queries);
      paired_keys_ = take(block_keys / 2, size_);
      paired_of_scores_ = take(block_keys / 2, block_queries);
    }
    if (chunk.bias) {
      bias_rows_ = take(block_queries, block_keys);
      biases_ = take(block_keys, block_queries);
    }
    for (Index first = 0; first < std::ssize(chunk.seen); first += block_queries) open_block(first, backward);
  }

  void forward() {
    for_each_block_of_keys([&] {
      Staged::pair_columns(keys_, {0, count_}, size_);
      Staged::pair_rows(values_, {0, count_}, value_size_, values_);
      for (const Block& block : blocks()) {
        for (Index j = 0; j < block.lanes; j += wide) {
          const Panel panel = panel_of(block, j);
          if (panel.keys.begin >= panel.keys.end) continue;
          score(block, panel);
          for (Index lane = j; lane < j + panel.lanes; lane += V::width) weigh(block, panel.keys, lane);
          add_weighted(values_, value_size_, weights_, weights_, panel, block.sums);
        }
      }
    });
    for (const Block& block : blocks()) finish(block);
  }

  void backward() {
    for_each_block_of_keys([&] {
      if (chunk_.of_q) key_terms_ = Staged::pair_rows(keys_, {0, count_}, size_, paired_keys_);
      Staged::pair_columns(keys_, {0, count_}, size_);
      Staged::pair_columns(values_, {0, count_}, value_size_);
      std::fill_n(of_keys_.data, count_ * of_keys_.row_stride, T{0});
      std::fill_n(of_values_.data, count_ * of_values_.row_stride, T{0});
      for (const Block& block : blocks()) differentiate(block);
      if (chunk_.of_k) Staged::add_rows_to(of_keys_, chunk_.of_k, first_key_, count_);
      if (chunk_.of_v) Staged::add_rows_to(of_values_, chunk_.of_v, first_key_, count_);
    });
    for (const Block& block : blocks()) {
      if (!chunk_.of_q) break;
      Staged::transpose(block.sums, size_, block.lanes, keys_);
      Staged::add_rows_to(keys_, chunk_.of_q, block.first, block.count);
    }
  }

 private:
  using V = Simd<T>;
  using Staged = StagedMatrices<T, Pairs>;
  static constexpr Index wide = tile_columns<T>;
  static constexpr Index block_queries = AttentionChunk::block_queries;
  static constexpr Index block_keys = AttentionChunk::block_keys;

  /// A block of queries. All but the last two matrices are transposed, with a column for each query.
  struct Block {
    Index first;
    Index count;
    Index lanes;  // The count in whole packets.
    Matrix<T> queries;
    Matrix<T> sums;  // The result in forward, and the gradient of the queries in backward.
    T* maxima;
    T* totals;  // In backward, their inverses.
    T* deltas;
    T* labels;
    T* bounds;  // Each query's first key, and then its end, within the current block of keys.
    Matrix<T> incoming{};
    Matrix<T> query_rows{};
    Matrix<T> incoming_rows{};
  };

  /// The queries of one tile's width. Keys count from the start of their block.
  struct Panel {
    Index first;
    Index lanes;
    Range keys;         // That any of them may see,
    Range common_keys;  // and that all may.
  };

  [[nodiscard]] std::span<const Block> blocks() const { return {blocks_, blocks_ + block_count_}; }

  T* take(Index count) { return std::exchange(room_, room_ + count); }

  Matrix<T> take(Index rows, Index columns) {
    return {take(round_up(rows, 16) * AttentionChunk::pitch(columns)), AttentionChunk::pitch(columns), 1};
  }

  /// A row for each of the panel's keys, of its products with the panel's `columns`.
  static void dot(const Matrix<T>& rows, Index depth, const Matrix<T>& columns, const Panel& panel,
                  const Matrix<T>& to) {
    Staged::multiply(panel.keys.end - panel.keys.begin, panel.lanes, depth, rows.from(panel.keys.begin, 0),
                     columns.from(0, panel.first), to.from(panel.keys.begin, panel.first), false);
  }

  /// Adds to each of the panel's columns of `sums` the `rows` of its keys, each times its factor. The rows are paired
  /// already, and the factors are paired into `room`.
  static void add_weighted(const Matrix<T>& rows, Index size, const Matrix<T>& factors, const Matrix<T>& room,
                           const Panel& panel, const Matrix<T>& sums) {
    const Index first = panel.keys.begin / Staged::terms;
    const Matrix<T> paired =
        Staged::pair_rows(factors.from(0, panel.first), panel.keys, panel.lanes, room.from(0, panel.first));
    Staged::multiply(size, panel.lanes, panel.keys.end - panel.keys.begin, rows.from(first, 0).transposed(),
                     paired.from(first, 0), sums.from(0, panel.first), true);
  }

  void open_block(Index first, bool backward) {
    const Index count = std::min(block_queries, std::ssize(chunk_.seen) - first);
    Block& block = blocks_[block_count_++] = {first,
                                              count,
                                              round_up(count, V::width),
                                              take(size_, block_queries),
                                              take(backward ? size_ : value_size_, block_queries),
                                              take(block_queries),
                                              take(block_queries),
                                              take(block_queries),
                                              take(block_queries),
                                              take(2 * block_queries)};
    std::fill(block.sums.data, block.bounds, T{0});
    if (chunk_.query_labels != nullptr) std::copy_n(chunk_.query_labels + first, count, block.labels);
    block.query_rows = backward ? take(block_queries, size_) : keys_;
    Staged::stage(chunk_.q, first, count, chunk_.query_labels != nullptr ? block.labels : nullptr, block.query_rows);
    Staged::transpose(block.query_rows, count, size_, block.queries);
    Staged::pair_rows(block.queries, {0, size_}, block.lanes, block.queries);
    // A sink is a score with no value, from which the softmax starts.
    const T lowest = std::numeric_limits<T>::lowest();
    const T sink = chunk_.sink != nullptr ? std::max(*chunk_.sink / scale_, lowest) : lowest;
    if (!backward) {
      std::fill_n(block.maxima, block_queries, sink);
      std::fill_n(block.totals, block_queries, chunk_.sink != nullptr ? T{1} : T{0});
      return;
    }

    std::copy_n(chunk_.maxima + first, count, block.maxima);
    std::copy_n(chunk_.inverse_totals + first, count, block.totals);
    block.incoming = take(value_size_, block_queries);
    block.incoming_rows = take(block_queries, value_size_);
    Staged::stage(chunk_.incoming, first, count, nullptr, block.incoming_rows);
    Staged::transpose(block.incoming_rows, count, value_size_, block.incoming);
    Staged::stage(chunk_.result, first, count, nullptr, values_);
    for (Index i = 0; i < count; ++i) {
      V sum(0);
      for (Index l = 0; l < value_size_; l += V::width)
        sum = fma(V::load(&values_(i, l)), V::load(&block.incoming_rows(i, l)), sum);
      block.deltas[i] = sum.total();
      if (chunk_.of_sink == nullptr || block.deltas[i] == 0) continue;
      *chunk_.of_sink -= block.deltas[i] * std::exp((sink - block.maxima[i]) * scale_) * block.totals[i];
    }
    Staged::pair_rows(block.incoming, {0, value_size_}, block.lanes, block.incoming);
    Staged::pair_rows(block.incoming_rows, {0, count}, value_size_, block.incoming_rows);
    Staged::pair_rows(block.query_rows, {0, count}, size_, block.query_rows);
  }

  template <std::invocable Visit>
  void for_each_block_of_keys(Visit visit) {
    Range all;
    for (const Range seen : chunk_.seen) all = AttentionChunk::hull(all, seen);
    for (first_key_ = all.begin; first_key_ < all.end; first_key_ += block_keys) {
      count_ = std::min(block_keys, all.end - first_key_);
      const Region<const T>& labels = chunk_.labels;
      if (labels)
        Staged::load_run(labels.data() + first_key_ * labels.stride(0), count_, labels.stride(0), key_labels_);
      Staged::stage(chunk_.k, first_key_, count_, labels ? key_labels_ : nullptr, keys_);
      Staged::stage(chunk_.v, first_key_, count_, labels ? key_labels_ : nullptr, values_);
      visit();
    }
  }

  [[nodiscard]] Panel panel_of(const Block& block, Index first) const {
    Panel panel{first, std::min(wide, block.lanes - first), {}, {0, chunk_.labels ? 0 : count_}};
    for (Index i = first; i < first + panel.lanes; ++i) {
      const Range seen = i < block.count ? chunk_.seen[block.first + i] : Range{};
      const Range own{std::clamp<Index>(seen.begin - first_key_, 0, count_),
                      std::clamp<Index>(seen.end - first_key_, 0, count_)};
      block.bounds[i] = static_cast<T>(own.begin);
      block.bounds[block_queries + i] = static_cast<T>(own.end);
      panel.keys = AttentionChunk::hull(panel.keys, own);
      panel.common_keys = {std::max(panel.common_keys.begin, own.begin), std::min(panel.common_keys.end, own.end)};
    }
    if (panel.keys.begin < panel.keys.end)
      panel.keys = {panel.keys.begin / Staged::terms * Staged::terms, round_up(panel.keys.end, Staged::terms)};
    return panel;
  }

  /// Leaves the panel's adjusted and masked scores in `weights_`.
  [[gnu::noinline]] void score(const Block& block, const Panel& panel) const {
    dot(keys_, size_, block.queries, panel, weights_);
    if (chunk_.bias) {
      Staged::stage(sliced(chunk_.bias, 1, first_key_, first_key_ + count_), block.first + panel.first,
                    std::min(panel.lanes, block.count - panel.first), nullptr, bias_rows_);
      Staged::transpose(bias_rows_, panel.lanes, count_, biases_.from(0, panel.first));
    }
    for (Index i = panel.keys.begin; i < panel.keys.end; ++i) {
      const bool is_common = i >= panel.common_keys.begin && i < panel.common_keys.end;
      if (is_common && chunk_.softcap == 0 && !chunk_.bias) continue;
      const V label(chunk_.labels ? key_labels_[i] : 1);
      for (Index j = panel.first; j < panel.first + panel.lanes; j += V::width) {
        V value = V::load(&weights_(i, j));
        if (chunk_.softcap > 0) value = tanh(value * V(chunk_.scale / chunk_.softcap)) * V(chunk_.softcap);
        if (chunk_.bias) value = fma(value, V(chunk_.scale), V::load(&biases_(i, j)));
        const V own = chunk_.query_labels != nullptr ? V::load(block.labels + j) : label;
        const auto shown = V(i) >= V::load(block.bounds + j) && V(i) < V::load(block.bounds + block_queries + j) &&
                           label != V(0) && label == own;
        where(shown, value, V(below_all<T>)).store(&weights_(i, j));
      }
    }
  }

  /// The online softmax, for one packet of queries.
  [[gnu::noinline, gnu::flatten]] void weigh(const Block& block, Range keys, Index lane) const {
    constexpr Index step = AttentionChunk::pitch(block_queries);
    T* const first = &weights_(keys.begin, lane);
    const Index length = (keys.end - keys.begin) * step;
    const V old = V::load(block.maxima + lane);
    const V scale(scale_);
    V top = max(old, V::load(first + length - step));
    for (Index at = 0; at + step < length; at += 2 * step)
      top = max(top, max(V::load(first + at), V::load(first + at + step)));
    const V factor = exp((old - top) * scale);
    V total(0);
    for (Index at = 0; at < length; at += step) {
      const V weight = exp((V::load(first + at) - top) * scale);
      weight.store(first + at);
      total += weight;
    }
    top.store(block.maxima + lane);
    fma(V::load(block.totals + lane), factor, total).store(block.totals + lane);
    if (!any_lane(top != old)) return;
    T* const sums = block.sums.data + lane;
    for (Index at = 0, end = value_size_ * step; at < end; at += step) (V::load(sums + at) * factor).store(sums + at);
  }

  /// A row that may see no key has a total of 0, and gives zeros.
  void finish(const Block& block) const {
    Staged::transpose(block.sums, value_size_, block.lanes, values_);
    for (Index i = 0; i < block.count; ++i) {
      const T inverse = block.totals[i] == 0 ? 0 : 1 / block.totals[i];
      chunk_.maxima[block.first + i] = block.maxima[i];
      chunk_.inverse_totals[block.first + i] = inverse;
      for (Index l = 0; l < value_size_; l += V::width) (V::load(&values_(i, l)) * V(inverse)).store(&values_(i, l));
      const Region<T>& to = chunk_.result;
      Staged::store_run(&values_(i, 0), value_size_, to.data() + (block.first + i) * to.stride(0), to.stride(1));
    }
  }

  /// Turns one packet of queries' scores into weights, and the weights' gradients into the scores'.
  [[gnu::noinline, gnu::flatten]] void weigh_backward(const Block& block, Range keys, Index lane) const {
    constexpr Index step = AttentionChunk::pitch(block_queries);
    T* const weights = weights_.data + lane;
    T* const gradients = of_scores_.data + lane;
    const V top = V::load(block.maxima + lane);
    const V inverse_total = V::load(block.totals + lane);
    const V delta = V::load(block.deltas + lane);
    const V scale(scale_);
    const V slope(chunk_.scale);
    const T inverse_cap = chunk_.softcap > 0 ? 1 / chunk_.softcap : 0;
    for (Index at = keys.begin * step; at < keys.end * step; at += step) {
      const V value = V::load(weights + at);
      const V weight = exp((value - top) * scale) * inverse_total;
      V gradient = weight * (V::load(gradients + at) - delta) * slope;
      if (inverse_cap > 0) {
        const V capped = value * V(inverse_cap);
        gradient *= max(V(1) - capped * capped, V(0));
      }
      weight.store(weights + at);
      gradient.store(gradients + at);
    }
  }

  void differentiate(const Block& block) const {
    Panel panels[block_queries / wide];
    Range all;
    for (Index j = 0; j < block.lanes; j += wide)
      all = AttentionChunk::hull(all, (panels[j / wide] = panel_of(block, j)).keys);
    if (all.begin >= all.end) return;
    for (const Panel& panel : std::span(panels, ceil_div(block.lanes, wide))) {
      for (Index i = all.begin; i < all.end; ++i) {
        if (i >= panel.keys.begin && i < panel.keys.end) continue;
        for (const Matrix<T>& each : {weights_, of_scores_}) {
          for (Index j = 0; j < panel.lanes; j += V::width) V(0).store(&each(i, panel.first + j));
        }
      }
      if (panel.keys.begin >= panel.keys.end) continue;
      score(block, panel);
      dot(values_, value_size_, block.incoming, panel, of_scores_);
      for (Index j = 0; j < panel.lanes; j += V::width) weigh_backward(block, panel.keys, panel.first + j);
      if (chunk_.of_q) add_weighted(key_terms_, size_, of_scores_, paired_of_scores_, panel, block.sums);
    }
    const auto add = [&](const Matrix<T>& factors, const Matrix<T>& rows, Index size, const Matrix<T>& sums) {
      Staged::pair_columns(factors, all, block.lanes);
      Staged::multiply(all.end - all.begin, round_up(size, V::width), block.count, factors.from(all.begin, 0), rows,
                       sums.from(all.begin, 0), true);
    };
    if (chunk_.of_v) add(weights_, block.incoming_rows, value_size_, of_values_);
    if (chunk_.of_k) add(of_scores_, block.query_rows, size_, of_keys_);
  }

  const AttentionChunk& chunk_;
  Index size_;
  Index value_size_;
  T scale_;  // What is left for the softmax to apply.
  T* room_;
  Block blocks_[AttentionChunk::most_queries / block_queries];
  int block_count_ = 0;
  // The current block of keys, with a row for each.
  Index first_key_ = 0;
  Index count_ = 0;
  T key_labels_[block_keys]{};
  Matrix<T> keys_{}, values_{}, weights_{}, of_keys_{}, of_values_{}, of_scores_{}, bias_rows_{}, biases_{};
  Matrix<T> key_terms_{};  // The keys with their rows paired.
  Matrix<T> paired_keys_{}, paired_of_scores_{};
};

/// `S` is the type of the operands.
template <Real S>
void attend_to_chunk(const AttentionChunk& chunk) {
  ChunkAttention<Computed<S>, has_bfloat16_dots && std::same_as<S, bfloat16>> attention(chunk);
  chunk.incoming ? attention.backward() : attention.forward();
}

}  // namespace SLIMGRAD_BUILD
}  // namespace slimgrad::detail::cpu
