#pragma once

#include "slimgrad/ops/pool2d.hpp"

namespace slimgrad::detail {

struct TakeAtFirstMaximum {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V value, V x, V maximum, V taken, V found) const {
    const auto takes = found == V(0) && (x == maximum || is_nan(x));
    return {where(takes, value, taken), where(takes, V(1), found)};
  }
};

/// A max pool as a linear op: it picks its first input where the pool found its maxima. The other inputs are the
/// pool's input and its result.
template <std::floating_point T, Device D>
class AtMaxima final : public Op {
 public:
  explicit AtMaxima(const Edge& pooled)
      : Op(pooled.node->type, pooled.shape(), describe(static_cast<const Op&>(*pooled.node)),
           edges(pooled.node->inputs[0], pooled.node->inputs[0], pooled)) {
    pooled.node->is_lender = true;
  }

  void forward(const Call& call) const override {
    const Region<T> taken = ready_to_add<T, D>(call.output<T>());
    const Region<T> found = ready_to_add<T, D>(call.scratch_piece<T>(0, shape()));
    for_each_tap(pool().window(), [&](const Tap& tap) {
      map<T, D>(TakeAtFirstMaximum{}, tap.outputs(taken).shape(),
                {tap.inputs(call.input<T>(0)), tap.inputs(call.input<T>(1)), tap.outputs(call.input<T>(2)),
                 tap.outputs(taken), tap.outputs(found)},
                {tap.outputs(taken), tap.outputs(found)});
    });
  }

  [[nodiscard]] Needs needs(int input) const override { return {input == 0, input_bit(1) | input_bit(2)}; }

  void backward(const Call& call) const override {
    Operand x = call.inputs[0];
    x.value = call.inputs[1].value;
    x.layout = call.inputs[1].layout;
    Operand result = call.result;
    result.value = call.inputs[2].value;
    pool().backward({{&x, 1}, result, call.scratch});
  }

 private:
  static Traits describe(const Op& pool) {
    return {.name = pool.traits.name,
            .cost = 3 * pool.traits.cost,
            .forward_scratch = pool.shape().elements() * sizeof(T),
            .backward_scratch = pool.traits.backward_scratch};
  }

  [[nodiscard]] const Pool2d<T, D>& pool() const { return static_cast<const Pool2d<T, D>&>(*inputs[2].node); }
};

}  // namespace slimgrad::detail
