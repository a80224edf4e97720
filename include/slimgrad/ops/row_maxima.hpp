#pragma once

#include <cstdint>

#include "slimgrad/ops/row_summary.hpp"

namespace slimgrad::detail {

/// A row's largest element, and either its first position or how many times it occurs.
enum MaximumSummary : std::uint8_t { Largest, PositionOrTies, MaximumWidth };

struct Shifted {
  double amount;

  template <Lane V>
  SLIMGRAD_FN V operator()(V x) const {
    return x + V(amount);
  }
};

struct JoinMaxima {
  bool positions;

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V a, V a_detail, V b, V b_detail) const {
    const V winner = where(is_nan(a) || b <= a, a_detail, b_detail);
    return {max_or_nan(a, b), positions ? winner : where(a == b, a_detail + b_detail, winner)};
  }
};

/// What `argmax` and `max` use over the last axis where that could end a chain.
template <Real T, Device D>
class RowMaxima final : public RowSummary<T, D> {
 public:
  /// The most classes whose positions a float holds exactly.
  static constexpr Index most_classes = Index{1} << 24;

  RowMaxima(const Edge& x, bool positions)
      : RowSummary<T, D>({.name = positions ? "argmax" : "max",
                          .form = Form::RowMaxima,
                          .forward_scratch = sizeof(std::int64_t) / sizeof(T)},
                         MaximumWidth, edges(flattened_rows(x))),
        positions_(positions) {}

  [[nodiscard]] Needs needs(int /*input*/) const override { return {!positions_, all_inputs, true}; }

  void backward(const Call& call) const override {
    const Region<T> summary = call.output<T>();
    map<T, D>(SplitAmongMaxima{}, call.input<T>(0).shape(),
              {call.input<T>(0), column(summary, Largest), column(call.output_gradient<T>(), Largest),
               column(summary, PositionOrTies)},
              {call.input_gradient<T>(0)});
  }

 private:
  void summarize(const Call& call, const Region<T>& summary) const override {
    const Region<const T> x = call.input<T>(0);
    const Region<T> largest = column(summary, Largest);
    const Region<T> detail = column(summary, PositionOrTies);
    if (!positions_) {
      copy<T, D>(x.shape(), x, {largest, Write::AssignMax});
      return map<T, D>(IsMaximum{}, x.shape(), {x, largest}, {detail});
    }
    const View<std::int64_t> found(static_cast<std::int64_t*>(call.scratch), largest.shape());
    Backend<D>::argmax(x, found);
    Backend<D>::gather(x, {found, x.shape().rank() - 1, std::nullopt}, largest);
    convert<std::int64_t, T, D>(found, detail);
    map<T, D>(Shifted{static_cast<double>(call.first_column)}, detail.shape(), {detail}, {detail});
  }

  void join(const Region<const T>& part, const Region<T>& total) const override {
    map<T, D>(
        JoinMaxima{positions_}, column(total, Largest).shape(),
        {column(total, Largest), column(total, PositionOrTies), column(part, Largest), column(part, PositionOrTies)},
        {column(total, Largest), column(total, PositionOrTies)});
  }

  bool positions_;
};

inline namespace engine {

/// The result has `shape`, with one element for each row of `x`.
template <std::floating_point T, Device D>
Edge row_maxima(const Edge& x, const Shape& shape) {
  return fold_edge<T, D>("max", column_of(make_edge<RowMaxima<T, D>>(x, false), Largest, shape), Fold::None, shape);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(row_maxima);

}  // namespace engine
}  // namespace slimgrad::detail
