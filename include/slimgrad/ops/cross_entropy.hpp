#pragma once

#include <optional>
#include <utility>

#include "slimgrad/ops/losses.hpp"
#include "slimgrad/ops/softmax.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct CrossEntropyOptions {
  Reduction reduction = Reduction::Mean;
  Index ignore_index = -100;
  double label_smoothing = 0;
};

namespace detail {

/// All that the loss needs to know about a row of logits, as the columns of a [rows, 4] matrix.
enum RowSummary : std::uint8_t { Peak, LogTotal, Labelled, LogitSum, SummaryWidth };

template <class T>
View<T> column(const View<T>& summary, RowSummary which) {
  return sliced(summary, 1, which, which + 1);
}

inline Ids labels_of(const Call& call, int input, const CrossEntropyOptions& options) {
  return {call.input<std::int64_t>(input), 1, options.ignore_index};
}

/// Inputs: logits and a column of labels. No gradient flows through the summary: CrossEntropy accounts for it.
template <Real T, Device D>
class SummarizeLogits final : public Op {
 public:
  SummarizeLogits(const Edge& logits, const Edge& labels, const CrossEntropyOptions& options)
      : Op(type_of<T>, Shape(logits.shape()[0], Index{SummaryWidth}),
           {.name = "log_sum_exp", .cost = cost_of_passes(logits.shape(), 4)}, edges(logits, labels)),
        options_(options) {}

  void forward(const Call& call) const override {
    const View<const T> logits = call.input<T>(0);
    const View<T> summary = call.output<T>();
    const Ids labels = labels_of(call, 1, options_);
    if (const std::optional<Index> bad = Backend<D>::find_bad_id(labels, logits.shape()[1])) {
      fail<ValueError>("cross_entropy: label ", *bad, " is out of range; there are ", logits.shape()[1],
                       " classes, so labels go from 0 to ", logits.shape()[1] - 1, ", or are the ignore_index ",
                       options_.ignore_index);
    }
    log_sum_exp<T, D>(logits, column(summary, Peak), column(summary, LogTotal));
    Backend<D>::gather(logits, labels, column(summary, Labelled));
    if (options_.label_smoothing == 0) return fill<T, D>(column(summary, LogitSum), 0);
    copy<T, D>(logits.shape(), logits, column(summary, LogitSum));
  }

 private:
  CrossEntropyOptions options_;
};

struct RowLoss {
  double smoothing;
  double classes;

  template <Lane V>
  SLIMGRAD_FN V operator()(V counted, V peak, V log_total, V labelled, V logit_sum) const {
    const V aimed = scale_or_zero(V(1 - smoothing), peak - labelled) + V(smoothing) * (peak - logit_sum / V(classes));
    return scale_or_zero(counted, aimed + log_total);
  }
};

struct AtLeastOne {
  template <Lane V>
  SLIMGRAD_FN V operator()(V count) const {
    return max(count, V(1));
  }
};

/// The factors of a row's probabilities and of its labelled logit in the gradient.
struct RowFactors {
  double smoothing;

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V counted, V gradient, V divisor) const {
    const V factor = scale_or_zero(counted, gradient / divisor);
    return {factor, factor * V(smoothing - 1)};
  }
};

struct LogitGradient {
  double spread;

  template <Lane V>
  SLIMGRAD_FN V operator()(V logit, V peak, V log_total, V factor) const {
    return scale_or_zero(factor, exp((logit - peak) - log_total) - V(spread));
  }
};

/// Inputs: logits, a column of labels, and their summary.
template <Real T, Device D>
class CrossEntropy final : public Op {
 public:
  CrossEntropy(const Edge& logits, const Edge& labels, const CrossEntropyOptions& options)
      : Op(type_of<T>, options.reduction == Reduction::None ? labels.shape() : Shape(), describe(labels.shape()),
           edges(logits, labels, make_edge<SummarizeLogits<T, D>>(logits, labels, options))),
        options_(options) {}

  void forward(const Call& call) const override {
    const View<const T> summary = call.input<T>(2);
    const Rows rows = count_rows(call);
    map<T, D>(RowLoss{options_.label_smoothing, classes()}, rows.counted.shape(),
              {rows.counted, column(summary, Peak), column(summary, LogTotal), column(summary, Labelled),
               column(summary, LogitSum)},
              {call.output<T>()});
    if (options_.reduction == Reduction::Mean) divide<T, D>(call.output<T>(), rows.divisor);
  }

  [[nodiscard]] Needs needs(int input) const override { return {.differentiable = input == 0, .inputs = all_inputs}; }

  void backward(const Call& call) const override {
    const View<const T> logits = call.input<T>(0);
    const View<const T> summary = call.input<T>(2);
    const Target<T> result = call.input_gradient<T>(0);
    const Rows rows = count_rows(call);
    const View<T> factor = rows.counted;
    const View<T> label_factor = call.scratch_piece<T>(1, factor.shape());
    map<T, D>(RowFactors{options_.label_smoothing}, factor.shape(),
              {rows.counted, call.output_gradient<T>(), rows.divisor}, {factor, label_factor});
    map<T, D>(LogitGradient{options_.label_smoothing / classes()}, logits.shape(),
              {logits, column(summary, Peak), column(summary, LogTotal), factor}, {result});
    Backend<D>::template scatter_add<T>(label_factor, labels_of(call, 1, options_), result.view);
  }

 private:
  struct Rows {
    View<T> counted;  // 1 for a row that counts and 0 for an ignored one.
    View<T> divisor;
  };

  static Traits describe(const Shape& rows) {
    const std::size_t scratch = (2 * rows.elements() + 1) * sizeof(T);
    return {.name = "cross_entropy",
            .cost = cost_of_passes(rows, 8),
            .in_place = input_bit(0),
            .forward_scratch = scratch,
            .backward_scratch = scratch};
  }

  [[nodiscard]] double classes() const { return static_cast<double>(inputs[0].shape()[1]); }

  [[nodiscard]] Rows count_rows(const Call& call) const {
    const Ids labels = labels_of(call, 1, options_);
    const Shape& shape = labels.view.shape();
    const Rows rows{call.scratch_piece<T>(0, shape), call.scratch_piece<T>(2 * shape.elements(), Shape())};
    // Gathering from a table in which every entry is the same 1 leaves 0 for the ignored labels.
    fill<T, D>(rows.divisor, 1);
    Layout ones(Shape(1, inputs[0].shape()[1]));
    ones.strides = {};
    Backend<D>::template gather<T>({rows.divisor.data(), ones}, labels, rows.counted);
    if (options_.reduction == Reduction::Mean) {
      copy<T, D>(shape, rows.counted, rows.divisor);
      map<T, D>(AtLeastOne{}, Shape(), {rows.divisor}, {rows.divisor});
    }
    return rows;
  }

  CrossEntropyOptions options_;
};

}  // namespace detail

/// Over the last axis of `logits`; `labels` has the other axes. If every label is ignored the loss is 0.
template <TensorLike X, TensorLike L>
detail::TensorFor<X> cross_entropy(const X& logits, const L& labels, CrossEntropyOptions options = {}) {
  detail::require_real<X>();
  detail::require_ids<X, L>();
  using T = detail::ScalarOf<X>;
  using D = detail::DeviceOf<X>;
  detail::require_fraction("cross_entropy", "label_smoothing", options.label_smoothing);
  detail::features_of("cross_entropy", logits.shape());
  if (labels.shape() != detail::drop_last(logits.shape())) {
    detail::fail<ShapeError>("cross_entropy: the logits have shape ", logits.shape(),
                             ", so the labels must have shape ", detail::drop_last(logits.shape()), " but have ",
                             labels.shape());
  }
  const detail::Edge matrix = detail::as_matrix<T, D>(detail::edge_of(logits));
  const detail::Edge column = detail::reshaped<std::int64_t, D>(detail::edge_of(labels), {labels.size(), 1});
  return detail::tensor_like<X>(
      detail::relabelled(detail::make_edge<detail::CrossEntropy<T, D>>(matrix, column, options),
                         options.reduction == Reduction::None ? labels.shape() : Shape()));
}

}  // namespace slimgrad
