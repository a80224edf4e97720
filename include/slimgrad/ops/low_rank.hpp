#pragma once

// LoRA's x (w + b a)^T, without forming w + b a. A chain starts and ends at a single op, so the two matmuls on the
// wider side are one op: the two that read x if x is wider than the result, and otherwise the two that make the result.

#include <optional>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/expr/arithmetic.hpp"
#include "slimgrad/ops/dropout.hpp"
#include "slimgrad/ops/matmul.hpp"

namespace slimgrad::detail::inline engine {

/// weight += matmul(left, right), a few rows at a time. A bfloat16 weight is rounded stochastically, as in an update.
/// A quantised one becomes dense.
template <Real T, Device D>
void add_matmul(const Edge& left, const Edge& right, ParameterImpl& weight) {
  using C = Computed<T>;
  const ValueView<C> factors[] = {read_view<T, D>(left), read_view<T, D>(right)};
  const Shape& shape = weight.shape();
  const Index run = items_per_tile(shape[0], column_bytes(shape, 0, type_of<C>), Backend<D>::slab_limits().bytes);
  const Buffer room = make_buffer<C, D>({Category::Temporary, "merge", with_length(shape, 0, run), weight.sequence});
  edit_in_pieces<D>(weight, run * shape[1], "merge", [&](char* data, Index first, Index count) {
    const Region<C> rows({data, weight.type}, Shape(count / shape[1], shape[1]));
    const Region<C> change(room.as<C>(), rows.shape());
    multiply<T, D>(sliced(factors[0], 0, first / shape[1], (first + count) / shape[1]), factors[1], change);
    copy<C, D>(rows.shape(), change, {rows, Write::Add, weight.rounding().from(first)});
  });
}
SLIMGRAD_ENTRY_FOR_REAL(add_matmul);

/// linear(x, w, bias) + linear(scale * linear(dropout(x, p), a), b), where the caller has checked the adapters' shapes.
template <Real T, Device D>
Tensor<T, D> low_rank_linear(Edge input, const Edge& w, const std::optional<Edge>& bias, const Edge& a, const Edge& b,
                             double scale, double p) {
  check_linear(input.shape(), w.shape(), bias);
  const Index outputs = w.shape()[0];
  const Index rank = a.shape()[0];
  const Shape shape = with_length(input.shape(), -1, outputs);
  checked_elements("Lora", with_length(shape, -1, outputs + rank));
  const Edge x = cast_to_storage<T, D>(as_matrix<T, D>(std::move(input)));
  const Index rows = x.shape()[0];

  if (outputs >= x.shape()[1] || p > 0) {
    const Edge dropped = p > 0 ? edge_of(dropout(as_tensor<T, D>(x), p)) : x;
    std::vector<Edge> operands =
        edges(x, flipped(w), edge_of(as_tensor<T, D>(linear<T, D>(dropped, a, std::nullopt)) * scale), flipped(b));
    if (bias) operands.push_back(*bias);
    return as_tensor<T, D>(
        with_shape(make_edge<Matmul<T, D>>("lora", summed_matmuls, Shape(rows, outputs), std::move(operands)), shape));
  }
  const Tensor<T, D> both = as_tensor<T, D>(make_edge<Matmul<T, D>>(
      "lora", concatenated_matmuls, Shape(rows, outputs + rank), edges(x, flipped(w), flipped(a))));
  const Tensor<T, D> change =
      as_tensor<T, D>(linear<T, D>(edge_of(slice(both, 1, outputs, outputs + rank) * scale), b, bias));
  return reshape(slice(both, 1, 0, outputs) + change, shape);
}
SLIMGRAD_ENTRY_FOR_REAL(low_rank_linear);

}  // namespace slimgrad::detail::inline engine
