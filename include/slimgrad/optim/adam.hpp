#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "slimgrad/optim/rule.hpp"

namespace slimgrad {
namespace detail {

struct AdamKernel {
  double beta1;
  double beta2;
  double eps;
  double coupled_decay;  // Adam adds this much of the weight to the gradient,
  double shrink;         // and AdamW multiplies the weight by this.
  double step_size;
  double root_correction;

  template <Lane V>
  SLIMGRAD_FN void operator()(V& weight, V gradient, V& mean, V& square) const {
    if (coupled_decay != 0) gradient += V(coupled_decay) * weight;
    mean += V(1 - beta1) * (gradient - mean);
    square = V(beta2) * square + V(1 - beta2) * gradient * gradient;
    weight = V(shrink) * weight - V(step_size) * mean / fma(sqrt(square), V(root_correction), V(eps));
  }
};

/// Adam and AdamW differ in where the decay goes, and in its default.
template <bool Decoupled>
struct AdamRule {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = Decoupled ? 1e-2 : 0;

  static constexpr std::string_view name = Decoupled ? "AdamW" : "Adam";
  static constexpr bool takes_slabs = true;

  void check() const {
    require_non_negative(name, "lr", lr);
    require_non_negative(name, "eps", eps);
    require_non_negative(name, "weight_decay", weight_decay);
    if (!(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1)) {
      fail<ValueError>(name, ": beta1 and beta2 are ", beta1, " and ", beta2, " but must be at least 0 and below 1");
    }
  }

  [[nodiscard]] static std::vector<RuleState> state(const Shape& shape) {
    return {{"exp_avg", shape}, {"exp_avg_sq", shape}};
  }

  template <Real T, Device D>
  void apply(const RuleCall<T, D>& call) const {
    const auto step = static_cast<double>(call.step);
    call.template each<2>(AdamKernel{beta1, beta2, eps, Decoupled ? 0 : weight_decay,
                                     Decoupled ? 1 - lr * weight_decay : 1, lr / (1 - std::pow(beta1, step)),
                                     1 / std::sqrt(1 - std::pow(beta2, step))});
  }
};

}  // namespace detail

/// torch.optim.Adam: `{.lr, .beta1, .beta2, .eps, .weight_decay}`.
using Adam = detail::AdamRule<false>;

/// torch.optim.AdamW, with the same fields.
using AdamW = detail::AdamRule<true>;

}  // namespace slimgrad
