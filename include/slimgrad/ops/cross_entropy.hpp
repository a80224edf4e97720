#pragma once

#include <cstddef>

#include "slimgrad/expr/select.hpp"
#include "slimgrad/ops/divergence.hpp"
#include "slimgrad/ops/gather.hpp"
#include "slimgrad/ops/log_softmax_bypass.hpp"
#include "slimgrad/ops/losses.hpp"
#include "slimgrad/ops/reduce.hpp"
#include "slimgrad/ops/summarize_logits.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct CrossEntropyOptions {
  Reduction reduction = Reduction::Mean;
  Index ignore_index = -100;  ///< A row with this label has a loss of 0, and does not count in the mean.
  double label_smoothing = 0;
};

namespace detail {

struct RowLoss {
  double smoothing;
  double classes;

  template <Lane V>
  SLIMGRAD_FN V operator()(V counted, V maximum, V log_total, V labelled, V logit_sum) const {
    const V aimed =
        scale_or_zero(V(1 - smoothing), maximum - labelled) + V(smoothing) * (maximum - logit_sum / V(classes));
    return scale_or_zero(counted, aimed + log_total);
  }
};

/// The gradient of each column of the summary.
struct RowLossGradient {
  double smoothing;
  double classes;

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 4> operator()(V counted, V gradient, V divisor) const {
    const V factor = scale_or_zero(counted, gradient / divisor);
    return {V(0), factor, factor * V(smoothing - 1), factor * V(-smoothing / classes)};
  }
};

/// Inputs: the summary of the logits, and a column of labels. It never sees the logits, so they can stream in slabs.
template <Real T, Device D>
class CrossEntropy final : public Op {
 public:
  CrossEntropy(const Edge& summary, const Edge& labels, Index classes, const CrossEntropyOptions& options)
      : Op(type_of<T>, options.reduction == Reduction::None ? labels.shape() : Shape(), describe(labels.shape()),
           edges(summary, labels)),
        classes_(classes),
        options_(options) {}

  void forward(const Call& call) const override {
    const Region<const T> summary = call.input<T>(0);
    const Rows rows = count_rows(call);
    map<T, D>(RowLoss{options_.label_smoothing, static_cast<double>(classes_)}, rows.counted.shape(),
              {rows.counted, column(summary, RowMaximum), column(summary, LogTotal), column(summary, Labelled),
               column(summary, LogitSum)},
              {call.output<T>()});
    if (options_.reduction == Reduction::Mean) divide<T, D>(call.output<T>(), rows.divisor);
  }

  [[nodiscard]] Needs needs(int input) const override { return {.differentiable = input == 0, .inputs = input_bit(1)}; }

  void backward(const Call& call) const override {
    const Target<T> result = call.input_gradient<T>(0);
    const auto part = [&](LogitSummary which) { return Target<T>(column(result.view, which), result.write); };
    const Rows rows = count_rows(call);
    map<T, D>(RowLossGradient{options_.label_smoothing, static_cast<double>(classes_)}, rows.counted.shape(),
              {rows.counted, call.output_gradient<T>(), rows.divisor},
              {part(RowMaximum), part(LogTotal), part(Labelled), part(LogitSum)});
  }

 private:
  struct Rows {
    Region<T> counted;  // 1 for a row that counts and 0 for an ignored one.
    Region<T> divisor;
  };

  static Traits describe(const Shape& rows) {
    const std::size_t scratch = (rows.elements() + 1) * sizeof(T);
    return {.name = "cross_entropy",
            .cost = cost_of_passes(rows, 8),
            .form = Form::Multilinear,
            .forward_scratch = scratch,
            .backward_scratch = scratch};
  }

  [[nodiscard]] Rows count_rows(const Call& call) const {
    const Ids labels{call.ids(1), 1, options_.ignore_index};
    const Shape& shape = labels.view.shape();
    const Rows rows{call.scratch_piece<T>(0, shape), call.scratch_piece<T>(shape.elements(), Shape())};
    // Gathering from a table in which every entry is the same 1 leaves 0 for the ignored labels.
    fill<T, D>(rows.divisor, 1);
    Layout ones(Shape(1, classes_));
    ones.strides = {};
    Backend<D>::template gather<T>({rows.divisor.data(), ones}, labels, rows.counted);
    if (options_.reduction == Reduction::Mean) {
      copy<T, D>(shape, rows.counted, rows.divisor);
      map<T, D>(AtLeast{1}, Shape(), {rows.divisor}, {rows.divisor});
    }
    return rows;
  }

  Index classes_;
  CrossEntropyOptions options_;
};

/// a * b, but 0 where `a` is 0 even if `b` is infinite.
struct ScaleOrZero : Multiply {
  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    return scale_or_zero(a, b);
  }
};

inline void check_cross_entropy(const Shape& logits, const std::optional<Edge>& weight,
                                const CrossEntropyOptions& options) {
  require_fraction("cross_entropy", "label_smoothing", options.label_smoothing);
  const Index classes = features_of("cross_entropy", logits);
  if (!weight || weight->shape() == Shape(classes)) return;
  fail<ShapeError>("cross_entropy: the logits have shape ", logits, ", so the class weights must have shape ",
                   Shape(classes), " but have ", weight->shape());
}

inline namespace engine {

/// The sum over each row of -mass * log_softmax(logits). `mass` broadcasts to the logits.
template <std::floating_point T, Device D>
Tensor<T, D> soft_cross_entropy(const Edge& logits, const Edge& mass) {
  const Edge summary = summarize_logits<T, D>("cross_entropy", logits, std::nullopt, std::nullopt, false);
  const auto part = [&](Index which) { return as_tensor<T, D>(column_of(summary, which, drop_last(logits.shape()))); };
  const Tensor<T, D> total = sum(as_tensor<T, D>(mass), -1);
  // The two large terms cancel before the small one is added.
  const Tensor<T, D> gap =
      Tensor(total * part(RowMaximum)) -
      sum(combine("cross_entropy", ScaleOrZero{}, as_tensor<T, D>(mass), as_tensor<T, D>(logits)), -1);
  return gap + Tensor(total * part(LogTotal));
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(soft_cross_entropy);

template <std::floating_point T, Device D>
Edge cross_entropy(const Edge& logits, const Edge& labels, const CrossEntropyOptions& options) {
  check_cross_entropy(logits.shape(), std::nullopt, options);
  if (labels.shape() != drop_last(logits.shape())) {
    fail<ShapeError>("cross_entropy: the logits have shape ", logits.shape(), ", so the labels must have shape ",
                     drop_last(logits.shape()), " but have ", labels.shape());
  }
  const Index rows = labels.shape().elements();
  const Edge column = reshaped<std::int64_t, D>(labels, {rows, 1});
  const Edge summary = summarize_logits<T, D>("cross_entropy", bypass_log_softmax(logits), column, options.ignore_index,
                                              options.label_smoothing > 0);
  return with_shape(make_edge<CrossEntropy<T, D>>(with_shape(summary, {rows, Index{SummaryWidth}}), column,
                                                  logits.shape()[-1], options),
                    options.reduction == Reduction::None ? labels.shape() : Shape());
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(cross_entropy);

template <std::floating_point T, Device D>
Edge weighted_cross_entropy(const Edge& logits, const Edge& labels, const Edge& weight,
                            const CrossEntropyOptions& options) {
  check_cross_entropy(logits.shape(), weight, options);
  Tensor<T, D> rows = as_tensor<T, D>(cross_entropy<T, D>(logits, labels, {Reduction::None, options.ignore_index}));
  const Edge ids = reshaped<std::int64_t, D>(labels, {rows.size()});
  // An ignored label picks 0.
  const auto picked = [&](const Edge& table) {
    return as_tensor<T, D>(
        with_shape(make_edge<Gather<T, D>>(GatherForm{.name = "cross_entropy", .ignored = options.ignore_index},
                                           type_of<T>, ids.shape(), table, ids),
                   rows.shape()));
  };
  const Tensor<T, D> own = picked(weight);
  rows = combine("cross_entropy", ScaleOrZero{}, own, rows);
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    const Tensor<T, D> share =
        picked(constant_view<T, D>(weight.shape(), smoothing / static_cast<double>(weight.shape()[0])));
    rows = Tensor(rows * (1 - smoothing)) +
           Tensor(combine("cross_entropy", ScaleOrZero{}, share, soft_cross_entropy<T, D>(logits, weight)));
  }
  if (options.reduction != Reduction::Mean) return reduced("cross_entropy", rows, options.reduction);
  const Tensor<T, D> divisor = sum(own);
  return edge_of(sum(rows) / Tensor(divisor + (divisor == 0)));
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(weighted_cross_entropy);

}  // namespace engine

/// `weight` is a tensor or the number 1.
template <TensorLike X, TensorLike P, Term W>
TensorFor<X> cross_entropy_with_probabilities(const X& logits, const P& target, const W& weight,
                                              const CrossEntropyOptions& options) {
  require_real<X, P>();
  require_same_shape("cross_entropy", logits.shape(), target.shape());
  const double smoothing = options.label_smoothing;
  const Edge& x = edge_of(logits);
  TensorFor<X> mass = target;
  if (TensorLike<W> || smoothing > 0)
    mass = (mass * (1 - smoothing) + smoothing / static_cast<double>(x.shape()[-1])) * weight;
  const auto rows = soft_cross_entropy<ComputedOf<X>, DeviceOf<X>>(bypass_log_softmax(x), edge_of(mass));
  return tensor_like<X>(reduced("cross_entropy", rows, options.reduction));
}

}  // namespace detail

/// The cross-entropy of softmax(logits) against class labels, or against probabilities of the logits' type and shape.
/// If every label is ignored the loss is 0.
/// logits: [..., classes], target: [...] or [..., classes] -> [], or [...] with Reduction::None
template <TensorLike X, TensorLike L>
detail::TensorFor<X> cross_entropy(const X& logits, const L& target, CrossEntropyOptions options = {}) {
  detail::require_real<X>();
  if constexpr (Real<detail::ScalarOf<L>>) {
    detail::check_cross_entropy(logits.shape(), std::nullopt, options);
    return detail::cross_entropy_with_probabilities(logits, target, 1, options);
  } else {
    detail::require_ids<X, L>();
    const detail::Edge& rows = detail::edge_of(logits);
    return detail::tensor_like<X>(
        detail::cross_entropy<detail::ComputedOf<X>, detail::DeviceOf<X>>(rows, detail::edge_of(target), options));
  }
}

/// The same with a weight for each class. With labels, Mean divides by the sum of their weights, as in PyTorch.
/// weight: [classes]
template <TensorLike X, TensorLike L, TensorLike W>
detail::TensorFor<X> cross_entropy(const X& logits, const L& target, const W& weight,
                                   CrossEntropyOptions options = {}) {
  detail::require_real<X, W>();
  const detail::TensorFor<X> weights = weight;
  if constexpr (Real<detail::ScalarOf<L>>) {
    detail::check_cross_entropy(logits.shape(), detail::edge_of(weights), options);
    return detail::cross_entropy_with_probabilities(logits, target, weights, options);
  } else {
    detail::require_ids<X, L>();
    const detail::Edge& rows = detail::edge_of(logits);
    return detail::tensor_like<X>(detail::weighted_cross_entropy<detail::ComputedOf<X>, detail::DeviceOf<X>>(
        rows, detail::edge_of(target), detail::edge_of(weights), options));
  }
}

}  // namespace slimgrad
