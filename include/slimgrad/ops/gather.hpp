#pragma once

#include <optional>
#include <string_view>

#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/expr/arithmetic.hpp"
#include "slimgrad/ops/log_softmax_bypass.hpp"
#include "slimgrad/ops/summarize_logits.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct EmbeddingOptions {
  std::optional<Index> padding_idx = std::nullopt;  ///< This row gets no gradient. A negative one counts from the end.
  bool sparse = false;  ///< The table's gradient is a list of the rows that were read, and only those are updated.
};

namespace detail {

[[noreturn]] inline void reject_position(std::string_view op, Index id, Index count) {
  fail<ValueError>(op, ": id ", id, " is out of range; there are ", count, " entries, so ids go from 0 to ", count - 1);
}

struct GatherForm {
  std::string_view name;
  int axis = 0;
  bool whole_rows = false;  // The table is a matrix, and there is one id for each row of the result.
  bool ends_chain = false;  // The axis is the last, and the table may come in slabs of it.
  std::optional<Index> ignored = std::nullopt;  // It picks 0, and need not be in range.
  std::optional<Index> padding = std::nullopt;  // It picks as usual, but gets no gradient.
  bool sparse = false;
};

template <Element T, Device D>
class Gather final : public Op {
 public:
  Gather(const GatherForm& form, Type stored, const Shape& shape, const Edge& table, const Edge& ids)
      : Op(stored, shape,
           {.name = form.name,
            .cost = cost_of_passes(shape, 2),
            .cheap = !form.ends_chain,
            .separate_gradients = true,
            .columns = form.whole_rows && !form.sparse ? Columns::Local : Columns::None,
            .reduces_columns = form.ends_chain,
            .looks_up_rows = form.whole_rows,
            .is_sparse = form.sparse,
            .form = Form::Gather,
            .forward_scratch = form.ends_chain ? shape.elements() * sizeof(T) : 0,
            .backward_scratch =
                with_length(table.shape(), form.axis, summed_at_once(table, form.axis, ids)).elements() * sizeof(T)},
           edges(table, ids)),
        axis_(form.axis),
        ignored_(form.ignored),
        padding_(form.padding) {}

  void forward(const Call& call) const override {
    const bool adds = call.result.write == Write::Add;
    const Region<T> picked = adds ? call.scratch_piece<T>(0, shape()) : call.output<T>();
    check_ids<D>(*this, call, {call.ids(1), axis_, ignored_}, inputs[0].shape()[axis_]);
    Backend<D>::gather(call.input<T>(0), ids(call, ignored_), picked);
    if (adds) copy<T, D>(shape(), picked, {call.output<T>(), Write::Add});
  }

  void merge(const Call& call) const override { copy<T, D>(shape(), call.input<T>(0), {call.output<T>(), Write::Add}); }

  void reject_id(Index id) const override { reject_position(traits.name, id, inputs[0].shape()[axis_]); }

  [[nodiscard]] Needs needs(int input) const override {
    return {.differentiable = Real<T> && input == 0, .inputs = input_bit(1)};
  }

  void backward(const Call& call) const override {
    const Target<T> table = call.input_gradient<T>(0);
    Ids some = ids(call, padding_ ? padding_ : ignored_);
    check_ids<D>(*this, call, some, inputs[0].shape()[axis_]);  // Only `grad` runs this without forward.
    if (run_ == 0) return Backend<D>::scatter_add(call.output_gradient<T>(), some, ready_to_add<T, D>(table));
    for (Index done = 0, count = table.view.shape()[axis_]; done < count; done += run_, some.first += run_) {
      const Region<T> part = sliced(table.view, axis_, done, std::min(count, done + run_));
      const Region<T> sums = ready_to_add<T, D>(call.scratch_piece<T>(0, part.shape()));
      Backend<D>::scatter_add(call.output_gradient<T>(), some, sums);
      copy<T, D>(part.shape(), sums, {part, table.write});
    }
  }

  [[nodiscard]] int cut_axis(Cut cut, int input) const override {
    return input != 0 ? uncut : cut == Cut::Result ? 1 : axis_;
  }

  [[nodiscard]] std::optional<Index> padding_id() const override { return padding_; }

  /// A gather of which this one's backward is the exact transpose: it picks 0 for the padding. `self` leads here.
  [[nodiscard]] Edge without_padding(const Edge& self) const {
    if (!padding_) return self;
    return make_edge<Gather>(GatherForm{.name = traits.name, .axis = axis_, .ignored = padding_}, type, shape(),
                             inputs[0], inputs[1]);
  }

 private:
  /// Ids may repeat, so the gradient of a low-precision table is summed in scratch, this many positions at a time.
  static Index summed_at_once(const Edge& table, int axis, const Edge& ids) {
    if (!is_low_precision(table.node->type)) return 0;
    if constexpr (requires { Backend<D>::rounds_scattered_sums_once; }) {
      if (Backend<D>::rounds_scattered_sums_once(table.shape(), axis, ids.shape())) return 0;
    }
    return items_per_tile(table.shape()[axis], column_bytes(table.shape(), axis, type_of<T>),
                          Backend<D>::slab_limits().most_bytes);
  }

  [[nodiscard]] Ids ids(const Call& call, std::optional<Index> ignored) const {
    return {call.ids(1), axis_, ignored, call.cut == Cut::Terms ? call.first_column : 0};
  }

  int axis_;
  std::optional<Index> ignored_;
  std::optional<Index> padding_;
  Index run_ = summed_at_once(inputs[0], axis_, inputs[1]);
};

/// Returns the position of `axis`, if `ids` can name elements of `x` along it.
inline int checked_index_axis(std::string_view op, const Shape& x, Index axis, const Shape& ids) {
  const int position = checked_axis(op, x, axis);
  bool fits = ids.rank() == x.rank();
  for (int other = 0; fits && other < x.rank(); ++other) fits = other == position || ids[other] <= x[other];
  if (fits) return position;
  fail<ShapeError>(op, ": the ids have shape ", ids, " and the input ", x,
                   "; the ids need as many axes, and none but axis ", axis, " may be longer");
}

inline std::optional<Index> checked_padding(std::string_view op, Index count, const EmbeddingOptions& options) {
  if (!options.padding_idx) return std::nullopt;
  const Index row = *options.padding_idx;
  if (row < -count || row >= count)
    fail<ValueError>(op, ": padding_idx is ", row, " but there are ", count, " rows, so it must be from ", -count,
                     " to ", count - 1);
  return row < 0 ? row + count : row;
}

/// gather(log_softmax(logits), -1, ids), with no need of the log_softmax.
template <std::floating_point T, Device D>
Edge gather_log_probabilities(const Edge& logits, const Edge& ids) {
  const bool is_single = ids.shape()[-1] == 1;
  const Edge summary =
      summarize_logits<T, D>("gather", logits, is_single ? std::optional(ids) : std::nullopt, std::nullopt, false);
  const auto part = [&](Index which) {
    return as_tensor<T, D>(column_of(summary, which, with_length(ids.shape(), -1, 1)));
  };
  const GatherForm form{.name = "gather", .axis = ids.shape().rank() - 1, .ends_chain = true};
  const Tensor<T, D> picked =
      is_single ? part(Labelled) : as_tensor<T, D>(make_edge<Gather<T, D>>(form, type_of<T>, ids.shape(), logits, ids));
  return edge_of(Tensor(picked - part(RowMaximum)) - part(LogTotal));
}

inline namespace engine {

template <Arithmetic T, Device D>
Edge gather(const Edge& x, Index axis, const Edge& ids) {
  GatherForm form{.name = "gather", .axis = checked_index_axis("gather", x.shape(), axis, ids.shape())};
  if constexpr (Real<T>) {
    if (form.axis + 1 == x.shape().rank()) {
      Layout read = x.layout;
      for (int i = 0; i < form.axis; ++i) read = read.sliced(i, 0, ids.shape()[i]);
      const std::optional<Edge> logits = logits_behind(x.viewed(read));
      if (logits && may_stream(*logits)) return gather_log_probabilities<T, D>(bypass_log_softmax(x.viewed(read)), ids);
      form.ends_chain = may_stream(x);
    }
  }
  return make_edge<Gather<T, D>>(form, form.ends_chain ? type_of<T> : x.node->type, ids.shape(), x, ids);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(gather);

template <Arithmetic T, Device D>
Edge index_select(const Edge& x, Index axis, const Edge& ids) {
  const int position = checked_axis("index_select", x.shape(), axis);
  if (ids.shape().rank() > 1)
    fail<ShapeError>("index_select: the ids have shape ", ids.shape(), " but must have one axis");
  const Shape shape = with_length(x.shape(), position, ids.shape().elements());
  checked_elements("index_select", shape);
  Shape along;
  for (int each = 0; each < shape.rank(); ++each) along.push_back(each == position ? shape[each] : 1);
  return make_edge<Gather<T, D>>(GatherForm{"index_select", position, position == 0 && shape.rank() == 2}, x.node->type,
                                 shape, x, reshaped<std::int64_t, D>(ids, along));
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(index_select);

template <Arithmetic T, Device D>
Edge embedding(const Edge& table, const Edge& ids, const EmbeddingOptions& options) {
  if (table.shape().rank() != 2) {
    fail<ShapeError>("embedding: the table has shape ", table.shape(), " but must be [count, size]");
  }
  const Node* weight = table.node.get();
  while (weight->kind == Node::Kind::Alias && weight->follows_parameter) weight = weight->inputs[0].node.get();
  if (options.sparse && weight->follows_parameter && (!weight->is_leaf() || table.layout != weight->layout)) {
    fail<ValueError>("embedding: with .sparse the table must be a whole Parameter, but this one (shape ", table.shape(),
                     ") is a view of one, or is computed from one");
  }
  const Shape shape = appended(ids.shape(), table.shape()[1]);
  checked_elements("embedding", shape);
  const Index count = ids.shape().elements();
  const GatherForm form{.name = "embedding",
                        .whole_rows = true,
                        .padding = checked_padding("embedding", table.shape()[0], options),
                        .sparse = options.sparse};
  return with_shape(make_edge<Gather<T, D>>(form, table.node->type, Shape(count, shape[-1]), table,
                                            reshaped<std::int64_t, D>(ids, {count, 1})),
                    shape);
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

/// The positions along `axis` that `ids` name, in that order. An id out of range throws when the op runs.
/// x: [..., n, ...], ids: [k] -> [..., k, ...]
template <TensorLike X, TensorLike I>
detail::TensorFor<X> index_select(const X& x, Index axis, const I& ids) {
  detail::require_ids<X, I>();
  const detail::Edge& table = detail::edge_of(x);
  return detail::tensor_like<X>(
      detail::index_select<detail::ComputedOf<X>, detail::DeviceOf<X>>(table, axis, detail::edge_of(ids)));
}

/// Looks up the rows of `table` that `ids` name. An id out of range throws when the op runs.
/// table: [count, size], ids: [...] -> [..., size]
template <TensorLike X, TensorLike I>
detail::TensorFor<X> embedding(const X& table, const I& ids, const EmbeddingOptions& options = {}) {
  detail::require_ids<X, I>();
  const detail::Edge& rows = detail::edge_of(ids);
  return detail::tensor_like<X>(
      detail::embedding<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(table), rows, options));
}

}  // namespace slimgrad
