#pragma once

#include <cstdint>

#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/ops/softmax.hpp"

namespace slimgrad::detail {

/// All that a cross-entropy needs to know about a row of logits, as the columns of a [rows, 4] matrix.
/// RowMaximum + LogTotal is the log-sum-exp. RowMaximum counts as a constant, so LogTotal carries all of its gradient.
enum RowSummary : std::uint8_t { RowMaximum, LogTotal, Labelled, LogitSum, SummaryWidth };

template <class T>
Region<T> column(const Region<T>& summary, RowSummary which) {
  return sliced(summary, 1, which, which + 1);
}

/// Combines the summaries of two ranges of columns into that of both.
struct JoinSummaries {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 4> operator()(V maximum, V log_total, V other_maximum, V other_log_total, V labelled,
                                     V logit_sum) const {
    const V top = max_or_nan(maximum, other_maximum);
    return {top, log(exp((maximum - top) + log_total) + exp((other_maximum - top) + other_log_total)), labelled,
            logit_sum};
  }
};

struct LogitGradient {
  template <Lane V>
  SLIMGRAD_FN V operator()(V logit, V maximum, V log_total, V of_log_total, V of_sum) const {
    return scale_or_zero(of_log_total, exp((logit - maximum) - log_total)) + of_sum;
  }
};

/// What must be added to a label's entry, which was `before` and has been rounded to `after`.
struct LabelCorrection {
  template <Lane V>
  SLIMGRAD_FN V operator()(V logit, V maximum, V log_total, V of_log_total, V of_sum, V of_labelled, V before,
                           V after) const {
    return (LogitGradient{}(logit, maximum, log_total, of_log_total, of_sum) + of_labelled + before) - after;
  }
};

/// Computes the RowSummary of each row. Inputs: logits and a column of labels.
template <Real T, Device D>
class SummarizeLogits final : public Op {
 public:
  SummarizeLogits(const Edge& logits, const Edge& labels, Index ignored, bool with_sum)
      : Op(type_of<T>, Shape(logits.shape()[0], Index{SummaryWidth}),
           {.name = "cross_entropy",
            .cost = cost_of_passes(logits.shape(), 4),
            .gradient_over_value = input_bit(0),
            .reduces_columns = true,
            .forward_scratch = logits.shape()[0] * SummaryWidth * sizeof(T),
            .backward_scratch = is_low_precision(logits.node->type) ? logits.shape()[0] * 2 * sizeof(T) : 0},
           edges(logits, labels)),
        ignored_(ignored),
        with_sum_(with_sum) {}

  void forward(const Call& call) const override {
    const Region<const T> logits = call.input<T>(0);
    const Ids labels = labels_of(call);
    check_ids<D>(*this, call, labels, classes());
    const bool adds = call.result.write == Write::Add;
    const Region<T> summary = adds ? call.scratch_piece<T>(0, shape()) : call.output<T>();
    log_sum_exp<T, D>(logits, column(summary, RowMaximum), column(summary, LogTotal));
    Backend<D>::gather(logits, labels, column(summary, Labelled));
    copy<T, D>(with_sum_ ? logits.shape() : labels.view.shape(), with_sum_ ? Source<T>(logits) : Source<T>(0),
               column(summary, LogitSum));
    if (adds) join(summary, call.output<T>());
  }

  void reject_id(Index id) const override {
    fail<ValueError>("cross_entropy: label ", id, " is out of range; there are ", classes(),
                     " classes, so labels go from 0 to ", classes() - 1, ", or are the ignore_index ", ignored_);
  }

  [[nodiscard]] Needs needs(int input) const override { return {input == 0, all_inputs, true}; }

  void backward(const Call& call) const override {
    const Region<const T> logits = call.input<T>(0);
    const Region<T> summary = call.output<T>();
    const Region<const T> gradient = call.output_gradient<T>();
    const Target<T> result = call.input_gradient<T>(0);
    const Ids labels = labels_of(call);
    const Source<T> of_sum = with_sum_ ? Source<T>(column(gradient, LogitSum)) : Source<T>(0);
    const auto entries = [&](int piece) {
      const Region<T> picked = call.scratch_piece<T>(piece, labels.view.shape());
      Backend<D>::template gather<T>(result.view, labels, picked);
      return picked;
    };
    const bool rounded = is_low_precision(result.view.data().type);
    const Source<T> before = rounded && result.write == Write::Add ? Source<T>(entries(0)) : Source<T>(0);
    map<T, D>(LogitGradient{}, logits.shape(),
              {logits, column(summary, RowMaximum), column(summary, LogTotal), column(gradient, LogTotal), of_sum},
              {result});
    if (!rounded) return Backend<D>::scatter_add(column(gradient, Labelled), labels, result.view);

    // In a confident row the label's two terms nearly cancel, and the rounding of the first would outweigh what is
    // left.
    const Region<T> after = entries(1);
    map<T, D>(LabelCorrection{}, after.shape(),
              {column(summary, Labelled), column(summary, RowMaximum), column(summary, LogTotal),
               column(gradient, LogTotal), of_sum, column(gradient, Labelled), before, after},
              {after});
    Backend<D>::template scatter_add<T>(after, labels, result.view);
  }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int input) const override { return input == 0 ? 1 : uncut; }
  void merge(const Call& call) const override { join(call.input<T>(0), call.output<T>()); }

 private:
  [[nodiscard]] Index classes() const { return inputs[0].shape()[1]; }

  [[nodiscard]] Ids labels_of(const Call& call) const { return {call.ids(1), 1, ignored_, call.first_column}; }

  static void join(const Region<const T>& part, const Region<T>& total) {
    map<T, D>(JoinSummaries{}, column(total, RowMaximum).shape(),
              {column(total, RowMaximum), column(total, LogTotal), column(part, RowMaximum), column(part, LogTotal),
               column(part, Labelled), column(part, LogitSum)},
              {column(total, RowMaximum),
               column(total, LogTotal),
               {column(total, Labelled), Write::Add},
               {column(total, LogitSum), Write::Add}});
  }

  Index ignored_;
  bool with_sum_;
};

}  // namespace slimgrad::detail
