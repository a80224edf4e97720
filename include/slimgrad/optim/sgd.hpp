#pragma once

#include <string_view>
#include <vector>

#include "slimgrad/optim/rule.hpp"

namespace slimgrad {
namespace detail {

struct SgdKernel {
  double lr;
  double momentum;
  double intake;  // The fraction of the gradient that enters the velocity.
  double weight_decay;
  double sign;
  bool nesterov;

  template <Lane V>
  SLIMGRAD_FN void operator()(V& weight, V gradient) const {
    weight -= V(lr) * decayed(weight, gradient);
  }

  template <Lane V>
  SLIMGRAD_FN void operator()(V& weight, V gradient, V& velocity) const {
    gradient = decayed(weight, gradient);
    velocity = V(momentum) * velocity + V(intake) * gradient;
    weight -= V(lr) * (nesterov ? gradient + V(momentum) * velocity : velocity);
  }

  template <Lane V>
  [[nodiscard]] SLIMGRAD_FN V decayed(V weight, V gradient) const {
    return weight_decay == 0 ? V(sign) * gradient : V(sign) * gradient + V(weight_decay) * weight;
  }
};

}  // namespace detail

/// The rule of torch.optim.SGD. It has state only if `momentum` is not 0.
struct Sgd {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;

  static constexpr std::string_view name = "Sgd";
  static constexpr bool takes_slabs = true;

  void check() const {
    detail::require_non_negative(name, "lr", lr);
    detail::require_non_negative(name, "momentum", momentum);
    detail::require_fraction(name, "dampening", dampening);
    detail::require_non_negative(name, "weight_decay", weight_decay);
    if (nesterov && (momentum == 0 || dampening != 0)) {
      detail::fail<ValueError>("Sgd: nesterov needs a momentum above 0 and no dampening, but they are ", momentum,
                               " and ", dampening);
    }
  }

  [[nodiscard]] std::vector<RuleState> state(const Shape& shape) const {
    if (momentum == 0) return {};
    return {{"momentum_buffer", shape}};
  }

  template <Real T, Device D>
  void apply(const RuleCall<T, D>& call) const {
    const detail::SgdKernel kernel{
        lr, momentum, call.step == 1 ? 1 : 1 - dampening, weight_decay, maximize ? -1.0 : 1.0, nesterov};
    if (momentum == 0) return call.each(kernel);
    call.template each<1>(kernel);
  }
};

SLIMGRAD_BUILT_IN_RULE(Sgd);

}  // namespace slimgrad
