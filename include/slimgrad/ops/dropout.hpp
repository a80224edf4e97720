#pragma once

#include "slimgrad/detail/graph/random_state.hpp"
#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

struct DropKernel {
  static constexpr bool takes_noise = true;
  double probability;

  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V uniform) const {
    return where(uniform < V(probability), V(0), x * V(probability < 1 ? 1 / (1 - probability) : 0));
  }
};

/// The mask is never stored: every run draws the same one from the key.
template <Real T, Device D>
class Drop final : public Op {
 public:
  Drop(const Edge& x, double probability)
      : Op(x.node->type, x.shape(),
           {.name = "dropout",
            .cost = cost_of_passes(x.shape(), 4),
            .cheap = true,
            .in_place = all_inputs,
            .columns = Columns::Local,
            .form = Form::Multilinear},
           edges(x)),
        kernel_{probability} {}

  void forward(const Call& call) const override { apply(call, call.input<T>(0), call.output<T>()); }
  [[nodiscard]] Needs needs(int /*input*/) const override { return {}; }
  void backward(const Call& call) const override { apply(call, call.output_gradient<T>(), call.input_gradient<T>(0)); }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int /*input*/) const override { return shape().rank() - 1; }

 private:
  void apply(const Call& call, const Region<const T>& from, const Target<T>& to) const {
    // An element's random number follows from its position in the whole, so slabs do not change the mask.
    Layout positions = layout;
    positions.shape = from.shape();
    positions.offset = call.first_column;
    map<T, D>(kernel_, from.shape(), {from, {key_, positions}}, {to});
  }

  DropKernel kernel_;
  RandomKey key_ = next_mask_key();
};

inline namespace engine {

template <std::floating_point T, Device D>
Edge drop(const Edge& x, double probability) {
  return make_edge<Drop<T, D>>(x, probability);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(drop);

}  // namespace engine

}  // namespace detail

/// Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p). The mask is never stored.
/// x: [...] -> [...]
template <TensorLike X>
detail::TensorFor<X> dropout(const X& x, double p) {
  detail::require_real<X>();
  detail::require_fraction("dropout", "the probability", p);
  if (p == 0) return x;
  return detail::tensor_like<X>(detail::drop<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), p));
}

}  // namespace slimgrad
