// A chain that ends in a loss with ignored labels runs only on the rows that count. This file finds whether it can, and
// plans the scratch; exec/row_selection.hpp moves the rows. The plan allows for all rows, so it does not depend on
// labels.
#pragma once

#include <optional>
#include <span>

#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// Whether the chain is one source, then ops that each work row by row on the one before, then a sink that skips rows.
[[gnu::cold]] inline bool can_select_rows(const Graph& graph, const Chain& chain) {
  const Member* const members = &graph.members[chain.first_member];
  const int last = chain.member_count - 1;
  if (!members[last].op->skipped_id() || graph.operands_of(members[last])[0].member != last - 1) return false;
  for (int m = 0; m < last; ++m) {
    const Op& op = *members[m].op;
    const std::optional<InputSet> rows = op.row_inputs();
    if (!rows || (op.traits.columns == Columns::Source) != (m == 0)) return false;
    int read = 0;
    for (int i = 0; m > 0 && i < members[m].operand_count; ++i) {
      const ChainOperand& operand = graph.operands_of(members[m])[i];
      const bool has_rows = (*rows & input_bit(i)) != 0;
      if (has_rows != (operand.member >= 0)) return false;
      if (has_rows &&
          (operand.member != m - 1 || operand.layout->shape.elements() != op.shape().elements() || ++read > 1))
        return false;
    }
  }
  return true;
}

/// `is_only_writer(input)` says whether nothing else adds to the gradient of that input of the chain.
[[gnu::cold]] inline void plan_row_selection(Graph& graph, Chain& chain, std::span<const Link> inputs,
                                             const SlabLimits& limits, FunctionRef<bool(int)> is_only_writer) {
  if (!can_select_rows(graph, chain)) return;
  const Member& source = graph.members[chain.first_member];
  // The copy of the rows must be small beside the logits, which streaming saves.
  const Link& rows = inputs[graph.operands_of(source)[0].input];
  if (forced_tile_length() == 0 && 16 * rows.layout->shape.elements() > source.op->shape().elements()) return;
  chain.selects_rows = true;
  const auto take = [&](std::size_t bytes) {
    return std::exchange(chain.selection_bytes, chain.selection_bytes + round_up(bytes, limits.alignment));
  };
  const Op& sink = *graph.members[chain.first_member + chain.member_count - 1].op;
  chain.row_ids_at = take(3 * bytes_of(Type::Int64, drop_last(sink.shape()).elements()));
  chain.selected_result_at = take(2 * sink.bytes());
  for (int i = 0; i < source.operand_count; ++i) {
    ChainOperand& operand = graph.operands[source.first_operand + i];
    if ((source.op->row_inputs().value_or(0) & input_bit(i)) == 0) continue;
    const Link& link = inputs[operand.input];
    const std::size_t bytes = bytes_of(graph.type_of(link), link.layout->shape.elements());
    operand.has_rows = true;
    operand.rows_at = take(bytes);
    operand.spreads_in_place = link.layout->is_dense() && graph.covers_all(link) && is_only_writer(operand.input);
    if (operand.gradient && !operand.spreads_in_place) operand.row_gradient_at = take(bytes);
  }
}

}  // namespace slimgrad::detail
