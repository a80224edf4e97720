#pragma once

#include <optional>
#include <string_view>

#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {
namespace detail {

template <Element T, Device D>
class Gather final : public Op {
 public:
  /// With `whole_rows`, the table is a matrix and there is one id for each row of the result.
  Gather(std::string_view name, const Shape& shape, const Edge& table, const Edge& ids, int axis,
         bool whole_rows = false)
      : Op(table.node->type, shape,
           {.name = name,
            .cost = cost_of_passes(shape, 2),
            .cheap = true,
            .separate_gradients = true,
            .columns = whole_rows ? Columns::Local : Columns::None,
            .looks_up_rows = whole_rows,
            .backward_scratch = with_length(table.shape(), axis, summed_at_once(table, axis)).elements() * sizeof(T)},
           edges(table, ids)),
        axis_(axis) {}

  void forward(const Call& call) const override {
    const Region<const T> table = call.input<T>(0);
    check_ids<D>(*this, call, ids(call), table.shape()[axis_]);
    Backend<D>::gather(table, ids(call), call.output<T>());
  }

  void reject_id(Index id) const override {
    const Index count = inputs[0].shape()[axis_];
    fail<ValueError>(traits.name, ": id ", id, " is out of range; there are ", count, " entries, so ids go from 0 to ",
                     count - 1);
  }

  [[nodiscard]] Needs needs(int input) const override {
    return {.differentiable = Real<T> && input == 0, .inputs = input_bit(1)};
  }

  void backward(const Call& call) const override {
    const Target<T> table = call.input_gradient<T>(0);

    Ids some = ids(call);
    some.first = call.cut == Cut::Terms ? call.first_column : 0;
    if (run_ == 0) return Backend<D>::scatter_add(call.output_gradient<T>(), some, ready_to_add<T, D>(table));
    for (Index done = 0, count = table.view.shape()[axis_]; done < count; done += run_, some.first += run_) {
      const Region<T> part = sliced(table.view, axis_, done, std::min(count, done + run_));
      const Region<T> sums = ready_to_add<T, D>(call.scratch_piece<T>(0, part.shape()));
      Backend<D>::scatter_add(call.output_gradient<T>(), some, sums);
      copy<T, D>(part.shape(), sums, {part, table.write});
    }
  }

  [[nodiscard]] int cut_axis(Cut cut, int input) const override {
    return input != 0 ? uncut : cut == Cut::Result ? 1 : 0;
  }

 private:
  /// Ids may repeat, so the gradient of a low-precision table is summed in scratch, this many positions at a time.
  static Index summed_at_once(const Edge& table, int axis) {
    if (!is_low_precision(table.node->type)) return 0;
    return items_per_tile(table.shape()[axis], column_bytes(table.shape(), axis, type_of<T>),
                          Backend<D>::slab_limits().most_bytes);
  }

  [[nodiscard]] Ids ids(const Call& call) const { return {call.ids(1), axis_, std::nullopt}; }

  int axis_;
  Index run_ = summed_at_once(inputs[0], axis_);
};

inline namespace engine {

template <Arithmetic T, Device D>
Edge gather(const Edge& x, Index axis, const Edge& ids) {
  const int position = checked_axis("gather", x.shape(), axis);
  bool fits = ids.shape().rank() == x.shape().rank();
  for (int other = 0; fits && other < x.shape().rank(); ++other) {
    fits = other == position || ids.shape()[other] <= x.shape()[other];
  }
  if (!fits) {
    fail<ShapeError>("gather: the ids have shape ", ids.shape(), " and the input ", x.shape(),
                     "; the ids need as many axes, and none but axis ", axis, " may be longer");
  }
  return make_edge<Gather<T, D>>("gather", ids.shape(), x, ids, position);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(gather);

template <Arithmetic T, Device D>
Edge embedding(const Edge& table, const Edge& ids) {
  if (table.shape().rank() != 2) {
    fail<ShapeError>("embedding: the table has shape ", table.shape(), " but must be [count, size]");
  }
  const Shape shape = appended(ids.shape(), table.shape()[1]);
  checked_elements("embedding", shape);
  const Index count = ids.shape().elements();
  const Edge column = reshaped<std::int64_t, D>(ids, {count, 1});
  return with_shape(make_edge<Gather<T, D>>("embedding", Shape(count, shape[-1]), table, column, 0, true), shape);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(embedding);

}  // namespace engine

}  // namespace detail

/// Picks elements along `axis`, as torch.gather does: for axis 1, result[i][j] = x[i][ids[i][j]]. An id out of range
/// throws when the op runs.
/// x: [..., n, ...], ids: [..., k, ...] -> the shape of ids
template <TensorLike X, TensorLike I>
detail::TensorFor<X> gather(const X& x, Index axis, const I& ids) {
  detail::require_ids<X, I>();

  return detail::tensor_like<X>(
      detail::gather<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), axis, detail::edge_of(ids)));
}

/// Looks up the rows of `table` that `ids` name. An id out of range throws when the op runs.
/// table: [count, size], ids: [...] -> [..., size]
template <TensorLike X, TensorLike I>
detail::TensorFor<X> embedding(const X& table, const I& ids) {
  detail::require_ids<X, I>();

  const detail::Edge& rows = detail::edge_of(ids);
  return detail::tensor_like<X>(
      detail::embedding<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(table), rows));
}

}  // namespace slimgrad
