#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/detail/graph/random_state.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/attention_tiles.hpp"
#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct AttentionOptions {
  bool causal = false;  ///< Each step sees itself and earlier ones. The last query is at the last key.
  double dropout = 0;   ///< The probability of dropping an attention weight.
};

namespace detail {

/// How attention is divided among workers. A unit of work is some key heads of one sequence, with their query heads.
/// Its results depend on no other unit.
struct AttentionPartition {
  Shape result;
  Index keys;
  Index key_heads;
  Index group;  // The query heads of each key head.
  Index head_size;
  Type type;
  bool masked;
  AttentionTiling tiling{};
  Index unit_heads = 1;
  int workers = 1;

  AttentionPartition(const Shape& q, const Shape& v, const AttentionOptions& options, Type stored, bool has_mask,
                     const SlabLimits& limits)
      : result(with_length(q, 3, v[3])),
        keys(v[1]),
        key_heads(v[2]),
        group(q[2] / key_heads),
        head_size(q[3]),
        type(stored),
        masked(has_mask) {
    const Index forced = forced_tile_length();
    tiling = {.rows = std::clamp<Index>(q[1], 1, tile_length(limits.least_columns / 2)),
              .columns = std::clamp<Index>(keys, 1, forced > 0 ? forced + 1 : 2 * limits.least_columns),
              .causal = options.causal,
              .scale = 1 / std::sqrt(static_cast<double>(q[3])),
              .dropout = options.dropout,
              .key = options.dropout > 0 ? next_mask_key() : RandomKey()};
    if (forced == 0)
      unit_heads =
          items_per_tile(key_heads, group * tiling.rows * tiling.columns * size_of(computed(type)), limits.bytes);
    // Small work does not repay waking a thread. With fewer units than workers, each matmul uses the threads.
    if (units() >= limits.workers && (forced > 0 || cost() > 1e6)) workers = limits.workers;
  }

  [[nodiscard]] Index units() const { return result[0] * ceil_div(key_heads, unit_heads); }
  [[nodiscard]] Index rows() const { return drop_last(result).elements(); }
  [[nodiscard]] Index position_count() const { return round_up(std::max(tiling.rows, tiling.columns), 64); }
  [[nodiscard]] Index worker_scratch(bool backward) const {
    const Index operands = unit_heads * (group * result[1] + keys) * (head_size + result[3]);
    const Index visible = masked ? unit_heads * keys * (head_size + result[3]) : 0;
    const Index copies = is_low_precision(type) ? (backward ? 2 : 1) * operands : visible;
    return round_up(tiling.scratch(unit_heads * group, backward) + copies, 64);
  }

  /// The size of one softmax statistic, counted in stored elements. The statistics are never in low precision, so they
  /// start at a multiple of this.
  [[nodiscard]] Index statistic_size() const { return size_of(computed(type)) / size_of(type); }
  [[nodiscard]] Index statistics_at() const { return round_up(result.elements(), statistic_size()); }
  [[nodiscard]] Shape value_shape() const {
    return {rows(), round_up(result[3], statistic_size()) + 2 * statistic_size()};
  }
  [[nodiscard]] Index scratch(bool backward) const { return position_count() + workers * worker_scratch(backward); }

  [[nodiscard]] double cost() const {
    const double scores = static_cast<double>(rows()) * static_cast<double>(keys) * (tiling.causal ? 0.6 : 1);
    return scores * (2 * static_cast<double>(result[3]) + 4 * cost_per_element);
  }
};

/// Inputs: q, k, v and an optional mask. Its value is the dense result, followed by each row's two softmax statistics,
/// from which backward recomputes the weights. Low-precision operands are upcast a unit at a time.
template <Real T, Device D>
class Attention final : public Op {
 public:
  Attention(const AttentionPartition& plan, std::vector<Edge> operands)
      : Op(plan.type, plan.value_shape(),
           {.name = "attention",
            .cost = plan.cost(),
            .forward_scratch = plan.scratch(false) * sizeof(T),
            .backward_scratch = plan.scratch(true) * sizeof(T)},
           std::move(operands)),
        plan_(plan) {}

  void reject_values() const override {
    fail<ValueError>(
        "attention: the mask has a value that is negative or NaN, but must be 1 for a key that counts and 0 for ",
        "padding. For a mask that is added to the scores, such as one of 0 and -1e9, pass mask == 0");
  }

  void forward(const Call& call) const override {
    if (plan_.masked && call.checks != nullptr && plan_.rows() > 0) {
      const Region<const T> mask = call.input<T>(3);
      map<T, D>(CheckMask{call.checks->expect_values(*this)}, mask.shape(), {mask},
                {call.scratch_piece<T>(0, Shape())});
    }
    for_each_unit(call, plan_.workers, false,
                  [&](AttentionTiles<T, D>& tiles, const AttentionViews<T>& views, Unit& unit) {
                    tiles.forward();
                    if (is_low_precision(type))
                      copy<T, D>(views.result.shape(), views.result, part(result_of(call), unit));
                  });
  }

  [[nodiscard]] Needs needs(int input) const override { return {input < 3, all_inputs, true}; }

  void backward(const Call& call) const override {
    Region<T> wholes[3];
    for (int i = 0; i < 3; ++i) wholes[i] = ready_to_add<T, D>(call.input_gradient<T>(i));
    const Region<const T> incoming(call.output_gradient<T>().data(), plan_.result);
    const bool apart =
        gradients_disjoint(call, 0, 1) && gradients_disjoint(call, 0, 2) && gradients_disjoint(call, 1, 2);
    for_each_unit(call, apart ? plan_.workers : 1, true,
                  [&](AttentionTiles<T, D>& tiles, const AttentionViews<T>& /*views*/, Unit& unit) {
                    View<T> sums[3];
                    for (int i = 0; i < 3; ++i) {
                      if (wholes[i]) sums[i] = upcast(wholes[i], unit, T{0});
                    }
                    tiles.backward({upcast(incoming, unit), sums[0], sums[1], sums[2]});
                    for (int i = 0; i < 3 && is_low_precision(type); ++i) {
                      if (wholes[i]) copy<T, D>(sums[i].shape(), sums[i], {part(wholes[i], unit), Write::Add});
                    }
                  });
  }

 private:
  struct Unit {
    Index sequence;
    Index first_head;
    Index heads;
    T* room;  // What is left of its worker's scratch.
  };

  /// A unit's part of an operand: [batch, time, heads, size] -> [key heads, query heads of each, time, size]
  [[nodiscard]] Layout part(const Layout& whole, const Unit& unit) const {
    const Index group = whole.shape[2] / plan_.key_heads;
    Layout own(Shape(unit.heads, group, whole.shape[1], whole.shape[3]));
    own.strides = {group * whole.strides[2], whole.strides[2], whole.strides[1], whole.strides[3]};
    own.offset = unit.sequence * whole.strides[0] + unit.first_head * own.strides[0];
    return own;
  }

  template <class U>
  [[nodiscard]] Region<U> part(const Region<U>& whole, const Unit& unit) const {
    return {whole.data(), part(whole.layout(), unit)};
  }

  [[nodiscard]] Region<T> result_of(const Call& call) const { return {call.output<T>().data(), plan_.result}; }

  /// The unit's part with elements of type T. In low precision that is a temporary in scratch, which holds a copy of
  /// the part, or `start` in every element if that is given. Otherwise it is the part itself.
  template <class U>
  View<U> upcast(const Region<U>& whole, Unit& unit, std::optional<T> start = std::nullopt) const {
    const Region<U> own = part(whole, unit);
    if (!is_low_precision(type)) return stored_as<T>(own);
    const View<T> stand_in(std::exchange(unit.room, unit.room + own.size()), own.shape());
    copy<T, D>(own.shape(), start ? Source<T>(*start) : Source<T>(own), stand_in);
    return stand_in;
  }

  /// The same for keys or values. With a mask it is always a copy, with zeros for padding, because a weight of 0 would
  /// not hide a NaN there.
  View<const T> visible(const Call& call, int input, Unit& unit) const {
    if (!plan_.masked) return upcast(call.input<T>(input), unit);
    const Region<const T> own = part(call.input<T>(input), unit);
    const View<T> shown(std::exchange(unit.room, unit.room + own.size()), own.shape());
    map<T, D>(ZeroPadding{}, own.shape(), {own, transposed(mask_of(call, unit))}, {shown});
    return shown;
  }

  [[nodiscard]] Region<const T> mask_of(const Call& call, const Unit& unit) const {
    return plan_.masked ? sliced(call.input<T>(3), 0, unit.sequence, unit.sequence + 1) : Region<const T>();
  }

  /// Whether different units never write one element of two gradients, as for slices of one projection.
  static bool gradients_disjoint(const Call& call, int first, int second) {
    if (call.inputs[first].gradient == nullptr || call.inputs[first].gradient != call.inputs[second].gradient)
      return true;
    const Layout* a = call.inputs[first].layout;
    const Layout* b = call.inputs[second].layout;
    if (b->offset < a->offset) std::swap(a, b);
    const auto end = [](const Layout* x) {
      return x->offset + (x->shape[2] - 1) * x->strides[2] + (x->shape[3] - 1) * x->strides[3] + 1;
    };
    const Index step = a->strides[1];
    return *a == *b || (step > 0 && step == b->strides[1] && a->strides[0] % step == 0 && b->strides[0] % step == 0 &&
                        end(a) <= b->offset && end(b) <= a->offset + step);
  }

  template <std::invocable<AttentionTiles<T, D>&, const AttentionViews<T>&, Unit&> Visit>
  void for_each_unit(const Call& call, int workers, bool backward, Visit visit) const {
    if (plan_.rows() == 0) return;
    T* const scratch = static_cast<T*>(call.scratch);
    std::vector<T> positions(plan_.position_count());
    std::iota(positions.begin(), positions.end(), T{0});
    Backend<D>::upload(positions.data(), scratch, positions.size() * sizeof(T));

    T* const first_statistic = (call.output<T>().data() + plan_.statistics_at()).as();
    const auto statistics = [&](int which) {
      const Layout by_head = Layout(Shape(plan_.result[0], plan_.result[2], plan_.result[1], 1)).transposed(1, 2);
      return Region<T>(first_statistic + which * plan_.rows(), by_head);
    };
    const Layout noise = Layout(Shape(plan_.result[0], plan_.result[2], plan_.result[1], plan_.keys)).transposed(1, 2);
    const Index per_sequence = ceil_div(plan_.key_heads, plan_.unit_heads);
    Tiling{plan_.units(), 1, workers}.for_each<D>([&](const WorkTile& tile) {
      const Index i = tile.first;
      const Index first_head = i % per_sequence * plan_.unit_heads;
      T* const own = scratch + plan_.position_count() + tile.worker * plan_.worker_scratch(backward);
      Unit unit{i / per_sequence, first_head, std::min(plan_.unit_heads, plan_.key_heads - first_head),
                own + plan_.tiling.scratch(plan_.unit_heads * plan_.group, backward)};
      const AttentionViews<T> views{upcast(call.input<T>(0), unit),
                                    visible(call, 1, unit),
                                    visible(call, 2, unit),
                                    mask_of(call, unit),
                                    upcast(result_of(call), unit, backward ? std::nullopt : std::optional<T>(0)),
                                    stored_as<T>(part(statistics(0), unit)),
                                    stored_as<T>(part(statistics(1), unit)),
                                    part(noise, unit)};
      AttentionTiles<T, D> tiles(plan_.tiling, views, scratch, own);
      visit(tiles, views, unit);
    });
  }

  AttentionPartition plan_;
};

inline void check_attention(const Shape& q, const Shape& k, const Shape& v, const AttentionOptions& options) {
  const auto require = [&](bool holds, const char* what) {
    if (!holds) fail<ShapeError>("attention: q, k and v have shapes ", q, ", ", k, " and ", v, " but ", what);
  };
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4, "each must be [batch, time, heads, head_size]");
  require(q[0] == k[0] && drop_last(k) == drop_last(v),
          "all need one batch, and k and v one time and one number of heads");
  require(q[3] == k[3] && q[3] > 0, "q and k need one head size, of at least 1");
  require(k[2] > 0 && q[2] > 0 && q[2] % k[2] == 0, "the heads of q must be a multiple of those of k");
  require(!options.causal || q[1] <= k[1], "with causal, q may not have more time steps than k");
  checked_elements("attention", {q[0], q[1], q[2], std::max(k[1], v[3] + 2)});
  require_fraction("attention", "dropout", options.dropout);
}

inline namespace engine {

template <Real T, Device D>
Edge attention(std::vector<Edge> operands, const AttentionOptions& options) {
  const Shape k = operands[1].shape();
  check_attention(operands[0].shape(), k, operands[2].shape(), options);
  if (operands.size() > 3) {
    if (operands[3].shape() != Shape(k[0], k[1])) {
      fail<ShapeError>("attention: the mask has shape ", operands[3].shape(), " but must be ", Shape(k[0], k[1]),
                       ", the batch and the time of k");
    }
    operands[3] = reshaped<T, D>(operands[3], {k[0], 1, 1, k[1]});
  }
  const AttentionPartition plan(operands[0].shape(), operands[2].shape(), options, result_type<T>(operands),
                                operands.size() > 3, Backend<D>::slab_limits());
  return with_shape(make_edge<Attention<T, D>>(plan, std::move(operands)), plan.result);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(attention);

}  // namespace engine

}  // namespace detail

/// Scaled dot-product attention, softmax(q k^T / sqrt(head_size)) v. It runs in tiles, as FlashAttention does, so the
/// time x time matrix is never stored. `k` and `v` may have more time steps than `q`, or fewer heads (grouped-query
/// attention), each of which then serves consecutive heads of `q`.
/// q: [batch, time, heads, head_size], k: [batch, keys, key_heads, head_size], v: [batch, keys, key_heads, v_size]
/// -> [batch, time, heads, v_size]
template <TensorLike Q, TensorLike K, TensorLike V>
detail::TensorFor<Q> attention(const Q& q, const K& k, const V& v, AttentionOptions options = {}) {
  detail::require_real<Q, K, V>();
  return detail::tensor_like<Q>(detail::attention<detail::ComputedOf<Q>, detail::DeviceOf<Q>>(
      {detail::edge_of(q), detail::edge_of(k), detail::edge_of(v)}, options));
}

/// Attention with a key padding mask of any type, in which 0 hides a key, whatever it and its value hold. A negative
/// mask throws when the op runs. A query that can see no key gives zeros. mask: [batch, keys]
template <TensorLike Q, TensorLike K, TensorLike V, TensorLike M>
detail::TensorFor<Q> attention(const Q& q, const K& k, const V& v, const M& mask, AttentionOptions options = {}) {
  detail::require_real<Q, K, V>();
  detail::require_same_device<Q, M>();
  return detail::tensor_like<Q>(detail::attention<detail::ComputedOf<Q>, detail::DeviceOf<Q>>(
      {detail::edge_of(q), detail::edge_of(k), detail::edge_of(v), detail::edge_of(cast<detail::ComputedOf<Q>>(mask))},
      options));
}

}  // namespace slimgrad
