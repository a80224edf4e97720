#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "slimgrad/ops/attention_tiles.hpp"
#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct AttentionOptions {
  bool causal = false;  ///< Each step sees itself and earlier ones. The last query is at the last key.
  double dropout = 0;   ///< Of the weights.
};

namespace detail {

/// How the work is cut up. A unit is some key heads of one sequence, and its results depend on no other unit.
struct AttentionPlan {
  Shape result;
  Index keys;
  Index key_heads;
  Index group;  // The query heads of each key head.
  AttentionTiling tiling{};
  Index unit_heads = 1;
  int workers = 1;

  AttentionPlan(const Shape& q, const Shape& v, const AttentionOptions& options, Index element_size,
                const SlabLimits& limits)
      : result(with_length(q, 3, v[3])), keys(v[1]), key_heads(v[2]), group(q[2] / key_heads) {
    const Index forced = forced_slab_width();
    tiling = {.rows = std::clamp<Index>(q[1], 1, forced > 0 ? forced : limits.least_columns / 2),
              .columns = std::clamp<Index>(keys, 1, forced > 0 ? forced + 1 : 2 * limits.least_columns),
              .causal = options.causal,
              .scale = 1 / std::sqrt(static_cast<double>(q[3])),
              .dropout = options.dropout,
              .key = options.dropout > 0 ? next_random_key() : RandomKey()};
    if (forced == 0)
      unit_heads =
          std::clamp<Index>(limits.bytes / (group * tiling.rows * tiling.columns * element_size), 1, key_heads);
    // Small work does not repay waking a thread. With fewer units than workers, each product uses the threads.
    if (units() >= limits.workers && (forced > 0 || products() > 1e6)) workers = limits.workers;
  }

  [[nodiscard]] Index units() const { return result[0] * ceil_div(key_heads, unit_heads); }
  [[nodiscard]] Index rows() const { return drop_last(result).elements(); }
  [[nodiscard]] Index counted() const { return round_up(std::max(tiling.rows, tiling.columns), 64); }
  [[nodiscard]] Index worker_scratch(bool backward) const {
    return round_up(tiling.scratch(unit_heads * group, backward), 64);
  }
  [[nodiscard]] Index scratch(bool backward) const { return counted() + workers * worker_scratch(backward); }

  [[nodiscard]] double products() const {
    const double scores = static_cast<double>(rows()) * static_cast<double>(keys) * (tiling.causal ? 0.6 : 1);
    return scores * (2 * static_cast<double>(result[3]) + 4 * cost_per_element);
  }
};

/// Inputs: q, k, v and perhaps a mask. Its value is the dense result, followed by the two figures of each row from
/// which backward gets the weights again.
template <Real T, Device D>
class Attention final : public Op {
 public:
  Attention(const AttentionPlan& plan, std::vector<Edge> operands)
      : Op(type_of<T>, Shape(plan.rows(), plan.result[3] + 2),
           {.name = "attention",
            .cost = plan.products(),
            .forward_scratch = plan.scratch(false) * sizeof(T),
            .backward_scratch = plan.scratch(true) * sizeof(T)},
           std::move(operands)),
        plan_(plan) {}

  void forward(const Call& call) const override {
    for_each_unit(call, plan_.workers, false,
                  [](AttentionTiles<T, D>& tiles, const Unit& /*unit*/) { tiles.forward(); });
  }

  [[nodiscard]] Needs needs(int input) const override { return {input < 3, all_inputs, true}; }

  void backward(const Call& call) const override {
    const View<T> q = ready_to_add<T, D>(call.input_gradient<T>(0));
    const View<T> k = ready_to_add<T, D>(call.input_gradient<T>(1));
    const View<T> v = ready_to_add<T, D>(call.input_gradient<T>(2));
    const View<const T> incoming(call.output_gradient<T>().data(), plan_.result);
    const bool apart = stay_apart(call, 0, 1) && stay_apart(call, 0, 2) && stay_apart(call, 1, 2);
    for_each_unit(call, apart ? plan_.workers : 1, true, [&](AttentionTiles<T, D>& tiles, const Unit& unit) {
      tiles.backward({part(incoming, unit), part(q, unit), part(k, unit), part(v, unit)});
    });
  }

 private:
  struct Unit {
    Index sequence;
    Index first_head;
    Index heads;
  };

  /// From [batch, time, heads, size].
  [[nodiscard]] Layout part(const Layout& whole, const Unit& unit) const {
    const Index group = whole.shape[2] / plan_.key_heads;
    Layout own(Shape(unit.heads, group, whole.shape[1], whole.shape[3]));
    own.strides = {group * whole.strides[2], whole.strides[2], whole.strides[1], whole.strides[3]};
    own.offset = unit.sequence * whole.strides[0] + unit.first_head * own.strides[0];
    return own;
  }

  template <class U>
  [[nodiscard]] View<U> part(const View<U>& whole, const Unit& unit) const {
    return whole ? View<U>(whole.data(), part(whole.layout(), unit)) : View<U>();
  }

  /// Whether different units never write one element of two gradients, as for slices of one projection.
  static bool stay_apart(const Call& call, int first, int second) {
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

  template <std::invocable<AttentionTiles<T, D>&, const Unit&> Visit>
  void for_each_unit(const Call& call, int workers, bool backward, Visit visit) const {
    if (plan_.rows() == 0) return;
    T* const scratch = static_cast<T*>(call.scratch);
    std::vector<T> counting(plan_.counted());
    std::iota(counting.begin(), counting.end(), T{0});
    Backend<D>::upload(counting.data(), scratch, counting.size() * sizeof(T));

    T* const output = call.output<T>().data();
    const auto figures = [&](int which) {
      const Layout by_head = Layout(Shape(plan_.result[0], plan_.result[2], plan_.result[1], 1)).transposed(1, 2);
      return View<T>(output + plan_.result.elements() + which * plan_.rows(), by_head);
    };
    const Layout noise = Layout(Shape(plan_.result[0], plan_.result[2], plan_.result[1], plan_.keys)).transposed(1, 2);
    const Index per_sequence = ceil_div(plan_.key_heads, plan_.unit_heads);
    Backend<D>::run_workers(workers, [&](int worker) {
      for (Index i = plan_.units() * worker / workers; i < plan_.units() * (worker + 1) / workers; ++i) {
        const Index first_head = i % per_sequence * plan_.unit_heads;
        const Unit unit{i / per_sequence, first_head, std::min(plan_.unit_heads, plan_.key_heads - first_head)};
        const AttentionViews<T> views{
            part(call.input<T>(0), unit),
            part(call.input<T>(1), unit),
            part(call.input<T>(2), unit),
            call.inputs.size() > 3 ? sliced(call.input<T>(3), 0, unit.sequence, unit.sequence + 1) : View<const T>(),
            part(View<T>(output, plan_.result), unit),
            part(figures(0), unit),
            part(figures(1), unit),
            part(noise, unit)};
        AttentionTiles<T, D> tiles(plan_.tiling, views, scratch,
                                   scratch + plan_.counted() + worker * plan_.worker_scratch(backward));
        visit(tiles, unit);
      }
    });
  }

  AttentionPlan plan_;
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
  const AttentionPlan plan(operands[0].shape(), operands[2].shape(), options, sizeof(T), Backend<D>::slab_limits());
  return relabelled(make_edge<Attention<T, D>>(plan, std::move(operands)), plan.result);
}

}  // namespace detail

/// softmax(q k^T / sqrt(head_size)) v on [batch, time, heads, head_size]. No time x time matrix ever exists.
/// `k` and `v` may have more time steps, or fewer heads, each of which then serves a run of the heads of `q`.
template <TensorLike Q, TensorLike K, TensorLike V>
detail::TensorFor<Q> attention(const Q& q, const K& k, const V& v, AttentionOptions options = {}) {
  detail::require_real<Q, K, V>();
  return detail::tensor_like<Q>(detail::attention<detail::ScalarOf<Q>, detail::DeviceOf<Q>>(
      {detail::edge_of(q), detail::edge_of(k), detail::edge_of(v)}, options));
}

/// `mask` is [batch, time of k], of any type, with 0 for padding. A query that can see no key gives zeros.
template <TensorLike Q, TensorLike K, TensorLike V, TensorLike M>
detail::TensorFor<Q> attention(const Q& q, const K& k, const V& v, const M& mask, AttentionOptions options = {}) {
  detail::require_real<Q, K, V>();
  detail::require_same_device<Q, M>();
  return detail::tensor_like<Q>(detail::attention<detail::ScalarOf<Q>, detail::DeviceOf<Q>>(
      {detail::edge_of(q), detail::edge_of(k), detail::edge_of(v), detail::edge_of(cast<detail::ScalarOf<Q>>(mask))},
      options));
}

}  // namespace slimgrad
