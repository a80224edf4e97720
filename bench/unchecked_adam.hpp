#pragma once

// AdamW without its check for gradients that are not finite, to measure what that costs.

#include <concepts>
#include <slimgrad/slimgrad.hpp>

namespace bench {

namespace sg = slimgrad;

struct UncheckedAdamKernel {
  sg::detail::AdamKernel adam;
  double scale;

  template <sg::Lane V>
  SLIMGRAD_FN sg::detail::Lanes<V, 3> operator()(V weight, V gradient, V mean, V square) const {
    adam(weight, gradient * V(scale), mean, square);
    return {weight, mean, square};
  }
};

struct UncheckedAdamW : sg::AdamW {
  template <std::same_as<float> T, sg::Device D>
  void apply(const sg::RuleCall<T, D>& call) const {
    sg::detail::map<T, D>(UncheckedAdamKernel{sg::detail::adam_kernel(*this, true, call), call.gradient_scale},
                          call.weight.shape(), {call.weight, call.gradient, call.state[0], call.state[1]},
                          {call.weight, call.state[0], call.state[1]});
  }
};

}  // namespace bench

template <>
inline constexpr bool slimgrad::detail::guards_itself<bench::UncheckedAdamW> = true;
