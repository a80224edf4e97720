#pragma once

#include <cstddef>

#include "slimgrad/ops/losses.hpp"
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
    const auto part = [&](RowSummary which) { return Target<T>(column(result.view, which), result.write); };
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

inline namespace engine {

template <std::floating_point T, Device D>
Edge cross_entropy(const Edge& logits, const Edge& labels, const CrossEntropyOptions& options) {
  require_fraction("cross_entropy", "label_smoothing", options.label_smoothing);
  const Index classes = features_of("cross_entropy", logits.shape());
  if (labels.shape() != drop_last(logits.shape())) {
    fail<ShapeError>("cross_entropy: the logits have shape ", logits.shape(), ", so the labels must have shape ",
                     drop_last(logits.shape()), " but have ", labels.shape());
  }
  const Edge matrix = as_matrix<T, D>(logits);
  const Edge column = reshaped<std::int64_t, D>(labels, {labels.shape().elements(), 1});
  const Edge summary =
      make_edge<SummarizeLogits<T, D>>(matrix, column, options.ignore_index, options.label_smoothing > 0);
  return with_shape(make_edge<CrossEntropy<T, D>>(summary, column, classes, options),
                    options.reduction == Reduction::None ? labels.shape() : Shape());
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(cross_entropy);

}  // namespace engine

}  // namespace detail

/// The cross-entropy of softmax(logits) against class labels. If every label is ignored the loss is 0.
/// logits: [..., classes], labels: [...] -> [], or [...] with Reduction::None
template <TensorLike X, TensorLike L>
detail::TensorFor<X> cross_entropy(const X& logits, const L& labels, CrossEntropyOptions options = {}) {
  detail::require_real<X>();
  detail::require_ids<X, L>();

  const detail::Edge& rows = detail::edge_of(logits);
  return detail::tensor_like<X>(
      detail::cross_entropy<detail::ComputedOf<X>, detail::DeviceOf<X>>(rows, detail::edge_of(labels), options));
}

}  // namespace slimgrad
