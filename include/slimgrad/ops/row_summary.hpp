// A reduction over classes is done in two steps. A summary op takes a few numbers from each row of logits, and can do
// so a slab of columns at a time. Small ops then make the result from those numbers.
#pragma once

#include <utility>
#include <vector>

#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad::detail {

template <class T>
Region<T> column(const Region<T>& summary, Index which) {
  return sliced(summary, summary.shape().rank() - 1, which, which + 1);
}

/// One column of a summary, with the shape of the rows.
inline Edge column_of(const Edge& summary, Index which, const Shape& rows) {
  Layout layout(rows);
  for (Index& stride : layout.strides) stride *= summary.shape()[-1];
  layout.offset = rows.elements() > 0 ? which : 0;
  return summary.viewed(layout);
}

/// Flattens all axes but the last into one, if that takes no copy.
inline Edge flattened_rows(const Edge& x) {
  return x.viewed(x.layout.reshaped({drop_last(x.shape()).elements(), x.shape()[-1]}).value_or(x.layout));
}

/// Whether `x` is wide, and comes column by column from a matmul, so that a reduction of its rows could end a chain.
[[gnu::noinline]] inline bool may_stream(const Edge& x) {
  if (x.shape().rank() == 0 || x.shape()[-1] < 2 * tile_length(16)) return false;
  List<const Node*> seen(1, x.node.get());
  for (int i = 0; i < seen.size() && i < 32; ++i) {
    if (seen[i]->is_leaf() || seen[i]->is_dropped) continue;
    const Columns columns = static_cast<const Op*>(seen[i])->traits.columns;
    if (columns == Columns::Source) return true;
    if (columns == Columns::None && seen[i]->kind != Node::Kind::Alias) continue;
    for (const Edge& input : seen[i]->inputs) seen.push_back(input.node.get());
  }
  return false;
}

/// Its inputs are one or two tensors of logits, and perhaps labels. Its result has `width` numbers for each row.
template <Real T, Device D>
class RowSummary : public Op {
 public:
  /// The scratch in `declared` is counted in elements of T for each row.
  RowSummary(Traits declared, Index width, std::vector<Edge>&& operands)
      : Op(type_of<T>, with_length(operands[0].shape(), -1, width), describe(declared, width, operands[0].shape()),
           std::move(operands)) {}

  void forward(const Call& call) const final {
    Call own = call;
    const Region<T> total = call.output<T>();
    own.scratch = static_cast<T*>(call.scratch) + total.size();
    if (call.result.write != Write::Add) return summarize(own, total);
    const Region<T> part = call.scratch_piece<T>(0, total.shape());
    summarize(own, part);
    join(part, total);
  }

  void merge(const Call& call) const final { join(call.input<T>(0), call.output<T>()); }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int input) const final {
    return is_logits(input) ? shape().rank() - 1 : uncut;
  }
  [[nodiscard]] Needs needs(int input) const override { return {is_logits(input), all_inputs, true}; }

 protected:
  virtual void summarize(const Call& call, const Region<T>& summary) const = 0;

  /// Makes `total` the summary of its own columns and those of `part`, which come later.
  virtual void join(const Region<const T>& part, const Region<T>& total) const = 0;

 private:
  [[nodiscard]] bool is_logits(int input) const { return inputs[input].node->type != Type::Int64; }

  static Traits describe(Traits traits, Index width, const Shape& logits) {
    const std::size_t bytes = drop_last(logits).elements() * sizeof(T);
    traits.cost = cost_of_passes(logits, 4);
    traits.gradient_over_value = input_bit(0);
    traits.reduces_columns = true;
    traits.forward_scratch = (traits.forward_scratch + width) * bytes;
    traits.backward_scratch *= bytes;
    return traits;
  }
};

}  // namespace slimgrad::detail
