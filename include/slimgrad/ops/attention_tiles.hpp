// Attention for some heads of one sequence, a tile of scores at a time: FlashAttention (Dao et al., 2022).
#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "slimgrad/ops/attention_kernels.hpp"
#include "slimgrad/ops/attention_segments.hpp"

namespace slimgrad::detail {

/// Every view is [key heads, query heads of each, time, size], with 1 where it does not vary.
template <Real T>
struct AttentionViews {
  View<const T> q, k, v;
  View<T> result;
  View<T> maxima, inverse_totals;  // The softmax statistics: each row's largest score, and 1 / its weights' sum.
  Layout noise;                    // Each weight's position among all, which fixes its random number for dropout.
  // The rest may be missing.
  Region<const T> labels;  // A padding mask or the labels of segments, with the keys along its last axis.
  const SegmentIndex* segments;
  Region<const T> bias, sinks;
};

template <Real T>
struct AttentionGradients {
  View<const T> result;
  // These are added to, and may be missing.
  View<T> q, k, v;
  Region<T> bias, sinks;
};

struct AttentionTiling {
  Index rows;
  Index columns;
  bool causal;
  Index window;
  AdjustScore adjustment;
  bool adjusts;  // Otherwise the adjustment is a positive scale, which the softmax applies.
  double dropout;
  RandomKey key;

  [[nodiscard]] double softmax_scale() const { return adjusts ? 1 : adjustment.scale; }

  /// How far before and past its own place a query may see.
  [[nodiscard]] Index behind() const { return window > 0 ? window - 1 : max_elements; }
  [[nodiscard]] Index ahead() const { return causal ? 0 : behind(); }

  /// The elements of scratch for this many query heads.
  [[nodiscard]] Index scratch(Index heads, bool backward) const {
    return heads * rows * (backward ? 2 * columns + 1 : columns + 4);
  }
};

template <Real T, Device D>
class AttentionTiles {
 public:
  /// `positions` holds 0, 1, 2 and so on, as far as a tile is tall or wide. With labels, `copies` has room for a
  /// tile's keys, values and queries.
  AttentionTiles(const AttentionTiling& tiling, const AttentionViews<T>& views, const T* positions, T* scratch,
                 T* copies)
      : tiling_(tiling),
        views_(views),
        positions_(positions),
        scratch_(scratch),
        copies_(copies),
        scale_(tiling.softmax_scale()),
        shift_(views.k.shape()[2] - views.q.shape()[2]) {}

  void forward() {
    for_each_row_of_tiles([&] {
      const View<T> result = own_rows(views_.result);
      const View<T> maximum = take(1);
      const View<T> total = take(1);
      const View<T> tile_maximum = take(1);
      const View<T> factor = take(1);
      views_.sinks ? map<T, D>(sink_score(), maximum.shape(), {views_.sinks}, {maximum})
                   : fill<T, D>(maximum, std::numeric_limits<T>::lowest());
      fill<T, D>(total, views_.sinks ? 1 : 0);
      if (visible_.begin >= visible_.end) fill<T, D>(result, 0);
      for_each_tile([&](const View<T>& scores) {
        if (tiling_.adjusts) map<T, D>(tiling_.adjustment, scores.shape(), {scores, bias()}, {scores});
        copy<T, D>(scores.shape(), scores, {tile_maximum, Write::AssignMax});
        map<T, D>(RaiseMaximum{scale_}, maximum.shape(), {maximum, tile_maximum, total}, {maximum, factor, total});
        if (tiling_.dropout > 0) {
          map<T, D>(Weigh<true>{scale_, {tiling_.dropout}}, scores.shape(), {scores, maximum, noise(scores)},
                    {scores, {total, Write::Add}});
        } else {
          map<T, D>(Weigh<false>{scale_, {}}, scores.shape(), {scores, maximum}, {scores, {total, Write::Add}});
        }
        const bool opens = columns_.begin == visible_.begin;
        if (!opens) map<T, D>(Times{}, result.shape(), {result, factor}, {result});
        multiply(scores, values_, {result, opens ? Write::Assign : Write::Add});
      });
      const View<T> inverse_total = own_rows(views_.inverse_totals);
      map<T, D>(FinishRow{}, maximum.shape(), {maximum, total}, {own_rows(views_.maxima), inverse_total});
      map<T, D>(Times{}, result.shape(), {result, inverse_total}, {result});
    });
  }

  void backward(const AttentionGradients<T>& gradients) {
    for_each_row_of_tiles([&] {
      const View<const T> incoming = own_rows(gradients.result);
      const View<T> delta = take(1);
      map<T, D>(Times{}, incoming.shape(), {incoming, own_rows(views_.result)}, {delta});
      if (gradients.sinks) {
        map<T, D>(SinkGradient{scale_, sink_score()}, delta.shape(),
                  {views_.sinks, own_rows(views_.maxima), own_rows(views_.inverse_totals), delta},
                  {{gradients.sinks, Write::Add}});
      }
      for_each_tile([&](const View<T>& scores) {
        const View<T> score_gradients = take(scores.shape()[-1]);
        multiply(incoming, transposed(values_), score_gradients);
        if (tiling_.dropout > 0) {
          weigh_backward(scores, score_gradients, delta, gradients.bias, noise(scores));
        } else {
          weigh_backward(scores, score_gradients, delta, gradients.bias);
        }
        if (gradients.v) multiply(transposed(scores), incoming, {own_keys(gradients.v), Write::Add});
        if (gradients.q) multiply(score_gradients, keys_, {own_rows(gradients.q), Write::Add});
        if (gradients.k) multiply(transposed(score_gradients), queries_, {own_keys(gradients.k), Write::Add});
      });
    });
  }

 private:
  static void multiply(const View<const T>& a, const View<const T>& b, const Target<T>& c) {
    Backend<D>::template gemm<T>(a, b, c);
  }

  /// Turns the scores into weights, and the weights' gradients into the scores'.
  template <std::same_as<Source<T>>... Noise>
  void weigh_backward(const View<T>& scores, const View<T>& gradients, const View<T>& delta, const Region<T>& of_bias,
                      const Noise&... uniform) const {
    const WeighBackward<(sizeof...(Noise) > 0)> weigh{scale_, {tiling_.dropout}};
    const View<T> maximum = own_rows(views_.maxima);
    const View<T> inverse_total = own_rows(views_.inverse_totals);
    if (!tiling_.adjusts)
      return map<T, D>(weigh, scores.shape(), {scores, gradients, maximum, inverse_total, delta, uniform...},
                       {scores, gradients});
    map<T, D>(AdjustedBackward<(sizeof...(Noise) > 0)>{tiling_.adjustment, weigh}, scores.shape(),
              {scores, gradients, maximum, inverse_total, delta, bias(), uniform...},
              {scores, gradients, {of_bias ? own_tile(of_bias) : of_bias, Write::Add}});
  }

  template <class U>
  [[nodiscard]] View<U> own_rows(const View<U>& view) const {
    return sliced(view, 2, rows_.begin, rows_.end);
  }

  template <class U>
  [[nodiscard]] View<U> own_keys(const View<U>& view) const {
    return sliced(view, 2, columns_.begin, columns_.end);
  }

  /// The part for this tile of something that broadcasts to all the scores.
  template <class U>
  [[nodiscard]] Region<U> own_tile(Region<U> view) const {
    if (view.shape()[2] > 1) view = sliced(view, 2, rows_.begin, rows_.end);
    return view.shape()[3] > 1 ? sliced(view, 3, columns_.begin, columns_.end) : view;
  }

  [[nodiscard]] Source<T> bias() const { return views_.bias ? Source<T>(own_tile(views_.bias)) : Source<T>(0); }
  [[nodiscard]] SinkScore sink_score() const { return {1 / scale_, std::numeric_limits<T>::lowest()}; }

  /// The keys at which the tile's queries are. The last query is at the last key.
  [[nodiscard]] Range places() const { return {rows_.begin + shift_, rows_.end + shift_}; }

  [[nodiscard]] Region<const T> labels(Range keys) const { return sliced(views_.labels, 3, keys.begin, keys.end); }

  View<T> take(Index columns) {
    const Shape shape(views_.q.shape()[0], views_.q.shape()[1], rows_.end - rows_.begin, columns);
    return {scratch_ + std::exchange(used_, used_ + shape.elements()), shape};
  }

  [[nodiscard]] Source<T> noise(const View<T>& scores) const {
    Layout places = views_.noise;
    places.shape = scores.shape();
    places.offset += rows_.begin * places.strides[2] + columns_.begin;
    return {tiling_.key, places};
  }

  /// A copy with zeros for padding, because a weight of 0 would not hide a NaN there.
  View<const T> without_padding(const View<const T>& part, Range keys, T* room) const {
    if (!views_.labels || (views_.segments != nullptr && !views_.segments->has_padding(keys))) return part;
    const View<T> shown(room, part.shape());
    map<T, D>(ZeroPadding{}, part.shape(), {part, transposed(labels(keys))}, {shown});
    return shown;
  }

  /// Where the copies of a tile's keys (0), values (1) and queries (2) go.
  [[nodiscard]] T* copy_room(int which) const {
    if (!views_.labels) return nullptr;
    return copies_ + views_.k.shape()[0] * tiling_.columns *
                         ((which > 0 ? views_.k.shape()[3] : 0) + (which > 1 ? views_.v.shape()[3] : 0));
  }

  template <std::invocable Visit>
  void for_each_row_of_tiles(Visit visit) {
    for (rows_ = {}; rows_.end < views_.q.shape()[2];) {
      rows_ = {rows_.end, std::min(rows_.end + tiling_.rows, views_.q.shape()[2])};
      visible_ = {std::max<Index>(0, places().begin - tiling_.behind()),
                  std::min(views_.k.shape()[2], places().end + tiling_.ahead())};
      queries_ = own_rows(views_.q);
      if (views_.segments != nullptr) {
        const Range seen = views_.segments->seen_from(places());
        visible_ = {std::max(visible_.begin, seen.begin), std::min(visible_.end, seen.end)};
        queries_ = without_padding(queries_, places(), copy_room(2));
      }
      used_ = 0;
      visit();
    }
  }

  /// Calls `visit` with the masked scores of each tile of the keys that these rows may see.
  template <std::invocable<const View<T>&> Visit>
  void for_each_tile(Visit visit) {
    const Index used = used_;
    for (Index first = visible_.begin; first < visible_.end; first = columns_.end, used_ = used) {
      const Index end = std::min(first + tiling_.columns, visible_.end);
      if (first != columns_.begin || end != columns_.end) {
        columns_ = {first, end};
        keys_ = without_padding(own_keys(views_.k), columns_, copy_room(0));
        values_ = without_padding(own_keys(views_.v), columns_, copy_room(1));
      }
      const View<T> scores = take(end - first);
      multiply(queries_, transposed(keys_), scores);
      hide_masked(scores);
      visit(scores);
    }
  }

  void hide_masked(const View<T>& scores) const {
    const Range both{std::min(places().begin, columns_.begin), std::max(places().end, columns_.end)};
    if (views_.labels && !(views_.segments != nullptr && views_.segments->is_one_segment(both)))
      return hide(scores, columns_, true);
    // Every row sees the keys between these.
    const Index first = std::clamp(places().end - 1 - tiling_.behind(), columns_.begin, columns_.end);
    hide(scores, {columns_.begin, first}, false);
    hide(scores, {std::max(first, places().begin + tiling_.ahead()), columns_.end}, false);
  }

  void hide(const View<T>& scores, Range keys, bool by_labels) const {
    if (keys.begin >= keys.end) return;
    const View<T> part = sliced(scores, 3, keys.begin - columns_.begin, keys.end - columns_.begin);
    const Index offset = places().begin - keys.begin;
    const Source<T> of_keys = by_labels ? Source<T>(labels(keys)) : Source<T>(1);
    map<T, D>(MaskScores{static_cast<double>(tiling_.behind() - offset), static_cast<double>(tiling_.ahead() + offset)},
              part.shape(),
              {part, View<const T>(positions_, Shape(rows_.end - rows_.begin, 1)),
               View<const T>(positions_, Shape(keys.end - keys.begin)), of_keys,
               by_labels && views_.segments != nullptr ? Source<T>(transposed(labels(places()))) : of_keys},
              {part});
  }

  const AttentionTiling& tiling_;
  const AttentionViews<T>& views_;
  const T* positions_;
  T* scratch_;
  T* copies_;
  double scale_;
  Index shift_;
  Index used_ = 0;
  Range rows_;
  Range visible_;  // The keys that any of those rows may see.
  Range columns_;
  View<const T> queries_, keys_, values_;  // Of the tile.
};

}  // namespace slimgrad::detail
