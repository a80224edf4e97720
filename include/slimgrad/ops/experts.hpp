// The linear layers of a mixture of experts. A token's choice of one expert is a pair.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/matmul.hpp"

namespace slimgrad {
namespace detail {

/// The sizes of an ExpertLinear, and where things are in its scratch.
struct ExpertSizes {
  Index experts;
  Index outputs;
  Index inputs;
  Index pairs;
  Index pairs_of_row;  // How many pairs read one row of x.
  bool flipped;        // Each expert is stored as [inputs, outputs].
  Index block;         // An expert takes at most this many of its pairs at a time.
  Index element;       // In bytes, as stored.
  Index alignment;

  [[nodiscard]] Index length() const { return flipped ? inputs : outputs; }

  // The scratch starts with the pairs in the order of their experts, and then each one's row of x.
  [[nodiscard]] std::size_t inputs_at() const { return round_up(2 * pairs * size_of(Type::Int64), alignment); }
  [[nodiscard]] std::size_t outputs_at() const { return inputs_at() + round_up(block * inputs * element, alignment); }
  [[nodiscard]] std::size_t sums_at() const { return outputs_at() + round_up(block * outputs * element, alignment); }
};

/// Inputs: rows of x, the experts' weights one below the other as a matrix, and an id for each pair. The host sorts the
/// pairs by expert, and each expert gathers its rows into one matmul.
template <Real T, Device D>
class ExpertLinear final : public Op {
 public:
  ExpertLinear(const ExpertSizes& sizes, std::vector<Edge>&& operands)
      : Op(type_of<T>, Shape(sizes.pairs, sizes.outputs),
           {.name = "expert_linear",
            .cost = cost_of_matmul({sizes.pairs, sizes.outputs}, sizes.inputs),
            .weights = input_bit(1),
            .form = Form::Multilinear,
            .forward_scratch = sizes.sums_at(),
            .backward_scratch =
                sizes.sums_at() + (may_sum_blocks(sizes) ? sizes.outputs * sizes.inputs * sizeof(C) : 0)},
           std::move(operands)),
        sizes_(sizes) {}

  [[nodiscard]] Index group_length() const override { return sizes_.length(); }
  [[nodiscard]] int cut_axis(Cut /*cut*/, int input) const override { return input == 1 ? 0 : uncut; }
  [[nodiscard]] Uncut uncut_gradient(Cut /*cut*/, int /*input*/) const override {
    return sizes_.pairs_of_row > 1 ? Uncut::Summed : Uncut::Disjoint;
  }

  [[nodiscard]] Needs needs(int input) const override {
    return input < 2 ? Needs{.inputs = input_bit(1 - input) | input_bit(2)} : no_gradient;
  }

  [[nodiscard]] std::vector<Index> sort_into_groups(const Call& call) const override {
    const std::vector<std::int64_t> ids = ids_on_host<D>(call.ids(2));
    std::vector<Index> starts(sizes_.experts + 1);
    for (const std::int64_t id : ids) {
      if (id < 0 || id >= sizes_.experts)
        fail<ValueError>("expert_linear: id ", id, " is out of range; there are ", sizes_.experts,
                         " experts, so ids go from 0 to ", sizes_.experts - 1);
      ++starts[id + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<Index> next = starts;
    std::vector<std::int64_t> lists(2 * sizes_.pairs);
    for (Index pair = 0; pair < sizes_.pairs; ++pair) {
      const Index place = next[ids[pair]]++;
      lists[place] = pair;
      lists[sizes_.pairs + place] = pair / sizes_.pairs_of_row;
    }
    Backend<D>::upload(lists.data(), call.scratch, lists.size() * sizeof(std::int64_t));
    return starts;
  }

  void forward(const Call& whole) const override {
    for_each_expert(whole, [&](const Call& call, Range own) {
      for_each_block(call, own, [&](const Block& block) {
        Backend<D>::gather(call.input<C>(0), block.rows, block.inputs);
        multiply_by<T, D>(block.inputs, call.inputs[1], !sizes_.flipped, block.outputs);
        Backend<D>::template scatter<C>(block.outputs, block.pairs, call.output<C>());
      });
    });
  }

  void backward(const Call& whole) const override {
    const Target<C> x = whole.input_gradient<C>(0);
    const bool assigns = x.write == Write::Assign && sizes_.pairs_of_row == 1;
    if (!assigns) ready_to_add<C, D>(x);
    for_each_expert(whole, [&](const Call& call, Range own) {
      const Target<C> weight = call.input_gradient<C>(1);
      const bool sums = weight && may_sum_blocks(sizes_) && own.end - own.begin > sizes_.block;
      Target<C> total =
          sums ? Target<C>(Region<C>(scratch_at<C>(call, sizes_.sums_at()), weight.view.shape())) : weight;
      if (own.begin == own.end) ready_to_add<C, D>(weight);
      for_each_block(call, own, [&](const Block& block) {
        Backend<D>::gather(call.output_gradient<C>(), block.pairs, block.outputs);
        if (x) {
          multiply_by<T, D>(block.outputs, call.inputs[1], sizes_.flipped, block.inputs);
          (assigns ? Backend<D>::template scatter<C> : Backend<D>::template scatter_add<C>)(block.inputs, block.rows,
                                                                                            x.view);
        }
        if (!weight) return;
        Backend<D>::gather(call.input<C>(0), block.rows, block.inputs);
        multiply<T, D>(transposed(sizes_.flipped ? block.inputs : block.outputs),
                       sizes_.flipped ? block.outputs : block.inputs, total);
        total.write = Write::Add;
      });
      if (sums) copy<C, D>(weight.view.shape(), total.view, weight);
    });
  }

 private:
  using C = Computed<T>;

  /// Some pairs of one expert, and room for their rows.
  struct Block {
    Ids pairs;
    Ids rows;
    Region<C> inputs;
    Region<C> outputs;
  };

  /// A low-precision weight's gradient is summed in scratch, if an expert has several blocks.
  static bool may_sum_blocks(const ExpertSizes& sizes) { return !std::same_as<T, C> && sizes.block < sizes.pairs; }

  /// Calls `visit` with a Call whose weight is one expert's, and that expert's places in the lists. Only inside a
  /// DetectAnomaly is the op given all the experts at once.
  void for_each_expert(const Call& call, FunctionRef<void(const Call&, Range)> visit) const {
    const auto range = [](std::span<const Index> starts, Index expert) {
      return Range{starts[expert], starts[expert + 1]};
    };
    if (call.cut == Cut::Groups) return visit(call, range(call.group_starts, call.first_column / sizes_.length()));
    const std::vector<Index> starts = sort_into_groups(call);
    for (Index expert = 0; expert < sizes_.experts; ++expert) {
      const auto own = [&](const Layout& all) {
        return all.sliced(0, expert * sizes_.length(), (expert + 1) * sizes_.length());
      };
      Operand operands[] = {call.inputs[0], call.inputs[1], call.inputs[2]};
      Operand& weight = operands[1];
      const Layout layouts[] = {own(*weight.layout),
                                own(weight.gradient_layout != nullptr ? *weight.gradient_layout : *weight.layout)};
      weight.layout = layouts;
      weight.gradient_layout = layouts + 1;
      visit({operands, call.result, call.scratch}, range(starts, expert));
    }
  }

  void for_each_block(const Call& call, Range own, FunctionRef<void(const Block&)> visit) const {
    const auto* const lists = static_cast<const std::int64_t*>(call.scratch);
    for (Index blocks = ceil_div(own.end - own.begin, sizes_.block); blocks > 0; --blocks) {
      const Index count = (own.end - own.begin) / blocks;
      visit({row_ids(lists + own.begin, count),
             row_ids(lists + sizes_.pairs + own.begin, count),
             {scratch_at<T>(call, sizes_.inputs_at()), Shape(count, sizes_.inputs)},
             {scratch_at<T>(call, sizes_.outputs_at()), Shape(count, sizes_.outputs)}});
      own.begin += count;
    }
  }

  ExpertSizes sizes_;
};

inline void check_expert_linear(const Shape& x, const Shape& weight, const Shape& ids) {
  const auto require = [&](bool holds, const char* what) {
    if (!holds)
      fail<ShapeError>("expert_linear: the input has shape ", x, ", the weight ", weight, " and the ids ", ids,
                       ", but ", what);
  };
  require(weight.rank() == 3 && weight.elements() > 0,
          "the weight must be [experts, outputs, inputs], each at least 1");
  require(ids.rank() > 0 && x.rank() == ids.rank() + 1 && drop_last(x, 2) == drop_last(ids) &&
              (x[-2] == 1 || x[-2] == ids[-1]),
          "for ids of [..., k] the input must be [..., 1 or k, inputs]");
  require(x[-1] == weight[2], "the input and the weight need one last length");
  checked_elements("expert_linear", appended(ids, weight[1]));
}

inline namespace engine {

template <Real T, Device D>
Edge expert_linear(const Edge& x, Edge weight, const Edge& ids) {
  check_expert_linear(x.shape(), weight.shape(), ids.shape());
  const SlabLimits limits = Backend<D>::slab_limits();
  ExpertSizes sizes{.experts = weight.shape()[0],
                    .outputs = weight.shape()[1],
                    .inputs = weight.shape()[2],
                    .pairs = ids.shape().elements(),
                    .pairs_of_row = x.shape()[-2] == 1 ? ids.shape()[-1] : 1,
                    .flipped = !weight.layout.is_dense() && weight.layout.transposed(1, 2).is_dense(),
                    .block = 0,
                    .element = sizeof(T),
                    .alignment = limits.alignment};
  const Index row_bytes = (sizes.inputs + sizes.outputs) * sizes.element;
  sizes.block =
      items_per_tile(sizes.pairs, row_bytes, std::max(limits.most_bytes, 4 * limits.least_columns * row_bytes));
  if (sizes.flipped) weight.layout = weight.layout.transposed(1, 2);
  return with_shape(
      make_edge<ExpertLinear<T, D>>(sizes, edges(cast_to_storage<T, D>(as_matrix<T, D>(x)),
                                                 cast_to_storage<T, D>(as_matrix<T, D>(dense<T, D>(weight))), ids)),
      appended(ids.shape(), sizes.outputs));
}
SLIMGRAD_ENTRY_FOR_REAL(expert_linear);

}  // namespace engine
}  // namespace detail

/// A linear layer for each expert of a mixture (MoE): result[..., j, :] = linear(x[..., j, :], weight[ids[..., j]]).
/// With one row of `x` for each token, all its experts read that row. An id out of range throws when the op runs.
/// x: [..., 1 or k, inputs], weight: [experts, outputs, inputs], ids: [..., k] -> [..., k, outputs]
template <TensorLike X, TensorLike W, TensorLike I>
detail::TensorFor<X> expert_linear(const X& x, const W& weight, const I& ids) {
  detail::require_real<X, W>();
  detail::require_ids<X, I>();
  const detail::Edge& rows = detail::edge_of(x);
  const detail::Edge& chosen = detail::edge_of(ids);
  return detail::tensor_like<X>(
      detail::expert_linear<detail::ScalarOf<X>, detail::DeviceOf<X>>(rows, detail::edge_of(weight), chosen));
}

}  // namespace slimgrad
