#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/ops/row_summary.hpp"
#include "slimgrad/ops/softmax_kernels.hpp"

namespace slimgrad::detail {

/// All that a cross-entropy needs to know about a row of logits, as four columns.
/// RowMaximum + LogTotal is the log-sum-exp. RowMaximum counts as a constant, so LogTotal carries all of its gradient.
enum LogitSummary : std::uint8_t { RowMaximum, LogTotal, Labelled, LogitSum, SummaryWidth };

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

/// A label's whole entry, which was `before`.
struct LabelGradient {
  template <Lane V>
  SLIMGRAD_FN V operator()(V logit, V maximum, V log_total, V of_log_total, V of_sum, V of_labelled, V before) const {
    return LogitGradient{}(logit, maximum, log_total, of_log_total, of_sum) + of_labelled + before;
  }
};

/// Computes the LogitSummary of each row. Inputs: logits and, optionally, a column of labels.
template <Real T, Device D>
class SummarizeLogits final : public RowSummary<T, D> {
 public:
  SummarizeLogits(std::string_view name, std::vector<Edge>&& operands, std::optional<Index> ignored, bool with_sum)
      : RowSummary<T, D>({.name = name,
                          .form = Form::LogitSummary,
                          .backward_scratch = is_low_precision(operands[0].node->type) ? 1U : 0U},
                         SummaryWidth, std::move(operands)),
        ignored_(ignored),
        with_sum_(with_sum) {}

  void reject_id(Index id) const override {
    fail<ValueError>(this->traits.name, ignored_ ? ": label " : ": id ", id, " is out of range; there are ", classes(),
                     " classes, so ", ignored_ ? "labels" : "ids", " go from 0 to ", classes() - 1,
                     ignored_ ? detail::join({", or are the ignore_index ", *ignored_}) : "");
  }

  [[nodiscard]] std::optional<Index> skipped_id() const override { return ignored_; }
  [[nodiscard]] bool has_sum() const { return with_sum_; }

  void backward(const Call& call) const override {
    const Region<const T> logits = call.input<T>(0);
    const Region<T> summary = call.output<T>();
    const Region<const T> gradient = call.output_gradient<T>();
    const Target<T> result = call.input_gradient<T>(0);
    const Source<T> of_sum = with_sum_ ? Source<T>(column(gradient, LogitSum)) : Source<T>(0);
    const bool has_labels = call.inputs.size() > 1;
    const Ids labels = has_labels ? labels_of(call) : Ids{};
    const bool rounded = has_labels && is_low_precision(result.view.data().type);
    const Region<T> entries = rounded ? call.scratch_piece<T>(0, labels.view.shape()) : Region<T>{};
    const bool adds_to_entries = rounded && result.write == Write::Add;
    if (adds_to_entries) Backend<D>::template gather<T>(result.view, labels, entries);
    map<T, D>(LogitGradient{}, logits.shape(),
              {logits, column(summary, RowMaximum), column(summary, LogTotal), column(gradient, LogTotal), of_sum},
              {result});
    if (!has_labels) return;
    if (!rounded) return Backend<D>::scatter_add(column(gradient, Labelled), labels, result.view);

    // In a confident row the label's two terms nearly cancel, and the rounding of the first would outweigh what is
    // left.
    map<T, D>(
        LabelGradient{}, entries.shape(),
        {column(summary, Labelled), column(summary, RowMaximum), column(summary, LogTotal), column(gradient, LogTotal),
         of_sum, column(gradient, Labelled), adds_to_entries ? Source<T>(entries) : Source<T>(0)},
        {entries});
    Backend<D>::template scatter<T>(entries, labels, result.view);
  }

 private:
  [[nodiscard]] Index classes() const { return this->inputs[0].shape()[-1]; }
  [[nodiscard]] Ids labels_of(const Call& call) const {
    return {call.ids(1), call.ids(1).shape().rank() - 1, ignored_, call.first_column};
  }

  void summarize(const Call& call, const Region<T>& summary) const override {
    const Region<const T> logits = call.input<T>(0);
    log_sum_exp<T, D>(logits, column(summary, RowMaximum), column(summary, LogTotal));
    with_sum_ ? copy<T, D>(logits.shape(), logits, column(summary, LogitSum))
              : fill<T, D>(column(summary, LogitSum), 0);
    if (call.inputs.size() == 1) return fill<T, D>(column(summary, Labelled), 0);
    check_ids<D>(*this, call, labels_of(call), classes());
    Backend<D>::gather(logits, labels_of(call), column(summary, Labelled));
  }

  void join(const Region<const T>& part, const Region<T>& total) const override {
    map<T, D>(JoinSummaries{}, column(total, RowMaximum).shape(),
              {column(total, RowMaximum), column(total, LogTotal), column(part, RowMaximum), column(part, LogTotal),
               column(part, Labelled), column(part, LogitSum)},
              {column(total, RowMaximum),
               column(total, LogTotal),
               {column(total, Labelled), Write::Add},
               {column(total, LogitSum), Write::Add}});
  }

  std::optional<Index> ignored_;
  bool with_sum_;
};

inline namespace engine {

/// `labels` has one id for each row, in any shape.
template <std::floating_point T, Device D>
Edge summarize_logits(std::string_view name, const Edge& logits, const std::optional<Edge>& labels,
                      std::optional<Index> ignored, bool with_sum) {
  std::vector<Edge> operands = edges(flattened_rows(logits));
  if (labels) operands.push_back(reshaped<std::int64_t, D>(*labels, with_length(operands[0].shape(), -1, 1)));
  return make_edge<SummarizeLogits<T, D>>(name, std::move(operands), ignored, with_sum);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(summarize_logits);

}  // namespace engine

}  // namespace slimgrad::detail
