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
  SLIMGRAD_FN void move_moments(V gradient, V& mean, V& square) const {
    mean += V(1 - beta1) * (gradient - mean);
    square = V(beta2) * square + V(1 - beta2) * gradient * gradient;
  }

  template <Lane V>
  SLIMGRAD_FN void operator()(V& weight, V gradient, V& mean, V& square) const {
    if (coupled_decay != 0) gradient += V(coupled_decay) * weight;
    move_moments(gradient, mean, square);
    weight = V(shrink) * weight - V(step_size) * mean / fma(sqrt(square), V(root_correction), V(eps));
  }
};

template <class R>
concept AdamSettings = requires(const R& rule) { rule.lr + rule.beta1 + rule.beta2 + rule.eps + rule.weight_decay; };

template <AdamSettings R>
void check_adam(std::string_view name, const R& rule) {
  require_non_negative(name, "lr", rule.lr);
  require_non_negative(name, "eps", rule.eps);
  require_non_negative(name, "weight_decay", rule.weight_decay);
  if (!(rule.beta1 >= 0 && rule.beta1 < 1 && rule.beta2 >= 0 && rule.beta2 < 1)) {
    fail<ValueError>(name, ": beta1 and beta2 are ", rule.beta1, " and ", rule.beta2,
                     " but must be at least 0 and below 1");
  }
}

/// torch.optim.SparseAdam adds eps before it corrects the root, and not after.
template <AdamSettings R, Real T, Device D>
AdamKernel adam_kernel(const R& rule, bool decoupled, const RuleCall<T, D>& call) {
  const auto correction = [step = call.step](double beta) { return 1 - std::pow(beta, static_cast<double>(step)); };
  return {rule.beta1,
          rule.beta2,
          Access::inner(call).is_sparse ? rule.eps / std::sqrt(correction(rule.beta2)) : rule.eps,
          decoupled ? 0 : rule.weight_decay,
          decoupled ? 1 - rule.lr * rule.weight_decay : 1,
          rule.lr / correction(rule.beta1),
          1 / std::sqrt(correction(rule.beta2))};
}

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

  void check() const { check_adam(name, *this); }

  [[nodiscard]] static std::vector<RuleState> state(const Shape& shape) {
    return {{"exp_avg", shape}, {"exp_avg_sq", shape}};
  }

  template <Real T, Device D>
  void apply(const RuleCall<T, D>& call) const {
    call.template each<2>(adam_kernel(*this, Decoupled, call));
  }
};

}  // namespace detail

/// The rule of torch.optim.Adam: `{.lr, .beta1, .beta2, .eps, .weight_decay}`.
using Adam = detail::AdamRule<false>;

/// The rule of torch.optim.AdamW: Adam's fields, with decoupled weight decay that defaults to 0.01.
using AdamW = detail::AdamRule<true>;

SLIMGRAD_BUILT_IN_RULE(Adam);
SLIMGRAD_BUILT_IN_RULE(AdamW);

}  // namespace slimgrad
