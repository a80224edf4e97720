#pragma once

// Attention for some heads of one sequence, a tile of scores at a time: FlashAttention (Dao et al., 2022).

#include <algorithm>
#include <cstddef>
#include <limits>
#include <utility>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/backend/flag.hpp"
#include "slimgrad/ops/dropout.hpp"

namespace slimgrad::detail {

/// Its result is of no use, but `map` runs only for a target.
struct CheckMask {
  Flag invalid;

  template <Lane V>
  SLIMGRAD_FN V operator()(V allowed) const {
    invalid.raise_if(!(allowed >= V(0)));
    return allowed;
  }
};

struct ZeroPadding {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V allowed) const {
    return where(allowed == V(0), V(0), x);
  }
};

struct MaskScores {
  double reach;  // How far a column may be past the row.

  template <Lane V>
  SLIMGRAD_FN V operator()(V score, V row, V column, V allowed) const {
    return where(column > row + V(reach) || allowed == V(0), V(below_all<double>), score);
  }
};

/// The online softmax step: raises each row's running maximum to cover a new tile, and gives the factor that rescales
/// the earlier sums.
struct RaiseMaximum {
  double scale;

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 3> operator()(V maximum, V tile_maximum, V total) const {
    const V top = max_or_nan(maximum, tile_maximum);
    const V factor = exp((maximum - top) * V(scale));
    return {top, factor, total * factor};
  }
};

/// The weights before they are divided by their total, with and without dropout.
template <bool Drops>
struct Weigh {
  static constexpr bool takes_noise = Drops;
  double scale;
  DropKernel drop;

  template <Lane V, std::same_as<V>... Noise>
  SLIMGRAD_FN Lanes<V, 2> operator()(V score, V maximum, Noise... uniform) const {
    const V weight = exp((score - maximum) * V(scale));
    if constexpr (Drops) return {drop(weight, uniform...), weight};
    return {weight, weight};
  }
};

/// A row's softmax statistics. A row that may see no key has a total of 0, and gives zeros.
struct FinishRow {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V maximum, V total) const {
    return {maximum, where(total == V(0), V(0), V(1) / total)};
  }
};

/// The weights as they were applied, and the gradient of the scores.
template <bool Drops>
struct WeighBackward {
  static constexpr bool takes_noise = Drops;
  double scale;
  DropKernel drop;

  template <Lane V, std::same_as<V>... Noise>
  SLIMGRAD_FN Lanes<V, 2> operator()(V score, V gradient, V maximum, V inverse_total, V delta, Noise... uniform) const {
    const V weight = exp((score - maximum) * V(scale)) * inverse_total;
    V kept(1);
    if constexpr (Drops) kept = drop(kept, uniform...);
    return {weight * kept, weight * fma(gradient, kept, -delta) * V(scale)};
  }
};

/// Every view is [key heads, query heads of each, time, size], with 1 where it does not vary.
template <Real T>
struct AttentionViews {
  View<const T> q, k, v;
  Region<const T> mask;  // With the keys along its last axis. It may be missing.
  View<T> result;
  View<T> maxima, inverse_totals;  // The softmax statistics: each row's largest score, and 1 / its weights' sum.
  Layout noise;                    // Each weight's position among all, which fixes its random number for dropout.
};

template <Real T>
struct AttentionGradients {
  View<const T> result;
  View<T> q, k, v;  // They are added to, and may be missing.
};

struct AttentionTiling {
  Index rows;
  Index columns;
  bool causal;
  double scale;
  double dropout;
  RandomKey key;

  /// The elements of scratch for this many query heads.
  [[nodiscard]] Index scratch(Index heads, bool backward) const {
    return heads * rows * (backward ? 2 * columns + 1 : columns + 4);
  }
};

template <Real T, Device D>
class AttentionTiles {
 public:
  /// `positions` holds 0, 1, 2 and so on, as far as a tile is tall or wide.
  AttentionTiles(const AttentionTiling& tiling, const AttentionViews<T>& views, const T* positions, T* scratch)
      : tiling_(tiling), views_(views), positions_(positions), scratch_(scratch) {}

  void forward() {
    for_each_row_of_tiles([&] {
      const View<T> result = own_rows(views_.result);
      const View<T> maximum = take(1);
      const View<T> total = take(1);
      const View<T> tile_maximum = take(1);
      const View<T> factor = take(1);
      fill<T, D>(maximum, std::numeric_limits<T>::lowest());
      fill<T, D>(total, 0);
      if (visible_keys() == 0) fill<T, D>(result, 0);
      for_each_tile([&](const View<T>& scores) {
        copy<T, D>(scores.shape(), scores, {tile_maximum, Write::AssignMax});
        map<T, D>(RaiseMaximum{tiling_.scale}, maximum.shape(), {maximum, tile_maximum, total},
                  {maximum, factor, total});
        if (tiling_.dropout > 0) {
          map<T, D>(Weigh<true>{tiling_.scale, {tiling_.dropout}}, scores.shape(), {scores, maximum, noise(scores)},
                    {scores, {total, Write::Add}});
        } else {
          map<T, D>(Weigh<false>{tiling_.scale, {}}, scores.shape(), {scores, maximum}, {scores, {total, Write::Add}});
        }
        if (column_ > 0) map<T, D>(Times{}, result.shape(), {result, factor}, {result});
        multiply(scores, own_keys(views_.v), {result, column_ > 0 ? Write::Add : Write::Assign});
      });
      const View<T> inverse_total = own_rows(views_.inverse_totals);
      map<T, D>(FinishRow{}, maximum.shape(), {maximum, total}, {own_rows(views_.maxima), inverse_total});
      map<T, D>(Times{}, result.shape(), {result, inverse_total}, {result});
    });
  }

  void backward(const AttentionGradients<T>& gradients) {
    for_each_row_of_tiles([&] {
      const View<const T> incoming = own_rows(gradients.result);
      const View<T> maximum = own_rows(views_.maxima);
      const View<T> inverse_total = own_rows(views_.inverse_totals);
      const View<T> delta = take(1);
      map<T, D>(Times{}, incoming.shape(), {incoming, own_rows(views_.result)}, {delta});
      for_each_tile([&](const View<T>& scores) {
        const View<T> score_gradients = take(scores.shape()[-1]);
        multiply(incoming, transposed(own_keys(views_.v)), score_gradients);
        if (tiling_.dropout > 0) {
          map<T, D>(WeighBackward<true>{tiling_.scale, {tiling_.dropout}}, scores.shape(),
                    {scores, score_gradients, maximum, inverse_total, delta, noise(scores)}, {scores, score_gradients});
        } else {
          map<T, D>(WeighBackward<false>{tiling_.scale, {}}, scores.shape(),
                    {scores, score_gradients, maximum, inverse_total, delta}, {scores, score_gradients});
        }
        if (gradients.v) multiply(transposed(scores), incoming, {own_keys(gradients.v), Write::Add});
        if (gradients.q) multiply(score_gradients, own_keys(views_.k), {own_rows(gradients.q), Write::Add});
        if (gradients.k) multiply(transposed(score_gradients), own_rows(views_.q), {own_keys(gradients.k), Write::Add});
      });
    });
  }

 private:
  static void multiply(const View<const T>& a, const View<const T>& b, const Target<T>& c) {
    Backend<D>::template gemm<T>(a, b, c);
  }

  template <class U>
  [[nodiscard]] View<U> own_rows(const View<U>& view) const {
    return sliced(view, 2, row_, row_end_);
  }

  template <class U>
  [[nodiscard]] View<U> own_keys(const View<U>& view) const {
    return sliced(view, 2, column_, column_end_);
  }

  /// One past the last key that the rows before `row` may see under the causal mask. The last row sees every key.
  [[nodiscard]] Index key_end(Index row) const { return row + views_.k.shape()[2] - views_.q.shape()[2]; }
  [[nodiscard]] Index visible_keys() const { return tiling_.causal ? key_end(row_end_) : views_.k.shape()[2]; }

  View<T> take(Index columns) {
    const Shape shape(views_.q.shape()[0], views_.q.shape()[1], row_end_ - row_, columns);
    return {scratch_ + std::exchange(used_, used_ + shape.elements()), shape};
  }

  [[nodiscard]] Source<T> noise(const View<T>& scores) const {
    Layout places = views_.noise;
    places.shape = scores.shape();
    places.offset += row_ * places.strides[2] + column_;
    return {tiling_.key, places};
  }

  template <std::invocable Visit>
  void for_each_row_of_tiles(Visit visit) {
    for (row_ = 0; row_ < views_.q.shape()[2]; row_ = row_end_) {
      row_end_ = std::min(row_ + tiling_.rows, views_.q.shape()[2]);
      used_ = 0;
      visit();
    }
  }

  /// Calls `visit` with the masked scores of each tile that is not wholly in the future.
  template <std::invocable<const View<T>&> Visit>
  void for_each_tile(Visit visit) {
    const Index used = used_;
    for (column_ = 0; column_ < visible_keys(); column_ = column_end_, used_ = used) {
      column_end_ = std::min(column_ + tiling_.columns, visible_keys());
      const View<T> scores = take(column_end_ - column_);
      multiply(own_rows(views_.q), transposed(own_keys(views_.k)), scores);
      hide_masked(scores);
      visit(scores);
    }
  }

  void hide_masked(const View<T>& scores) const {
    const Index seen_by_all = tiling_.causal ? key_end(row_) : column_end_;
    const Index first = views_.mask ? column_ : std::max(column_, seen_by_all);
    if (first >= column_end_) return;
    const View<T> part = sliced(scores, 3, first - column_, column_end_ - column_);
    map<T, D>(MaskScores{static_cast<double>(seen_by_all - first)}, part.shape(),
              {part, View<const T>(positions_, Shape(row_end_ - row_, 1)),
               View<const T>(positions_, Shape(column_end_ - first)),
               views_.mask ? Source<T>(sliced(views_.mask, 3, first, column_end_)) : Source<T>(1)},
              {part});
  }

  const AttentionTiling& tiling_;
  const AttentionViews<T>& views_;
  const T* positions_;
  T* scratch_;
  Index used_ = 0;
  Index row_ = 0;
  Index row_end_ = 0;
  Index column_ = 0;
  Index column_end_ = 0;
};

}  // namespace slimgrad::detail
