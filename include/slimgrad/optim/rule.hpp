#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/detail/core/access.hpp"
#include "slimgrad/detail/exec/apply_update.hpp"
#include "slimgrad/detail/exec/rule_state.hpp"
#include "slimgrad/optim/finite_guard.hpp"

namespace slimgrad {

namespace detail {

/// What the library's own rules get beyond the public members of RuleCall.
struct UpdateSite {
  const ParameterImpl* parameter;
  Layout place;        // Of the weight's view, within the parameter.
  Layout state_place;  // Of the same elements, within the state that this process holds.
  void* scratch;
  void* weight;                  // Where element 0 of the value is, or would be.
  std::span<void* const> state;  // The same for each buffer of the state.
  bool is_sparse = false;        // Those are compact copies of some rows.

  [[gnu::noinline]] [[nodiscard]] StochasticRounding rounding() const {
    return parameter->rounding().from(place.offset);
  }
  [[nodiscard]] FiniteGuard guard() const { return {{parameter->non_finite}}; }
};

/// Adapts a kernel that changes its arguments to `map`.
template <std::copy_constructible Kernel>
struct InPlaceKernel {
  Kernel kernel;
  double scale;
  FiniteGuard guard;

  template <Lane V, std::same_as<V>... State>
  SLIMGRAD_FN Lanes<V, 1 + sizeof...(State)> operator()(V weight, V gradient, State... state) const {
    using All = Lanes<V, 1 + sizeof...(State)>;
    const All before{weight, state...};
    kernel(weight, gradient * V(scale), state...);
    return guard(gradient, before, All{weight, state...});
  }
};

}  // namespace detail

/// The argument of a rule's `apply`: one parameter's weight, gradient and optimizer state, or one slab of them.
template <Real T, Device D = Cpu>
class RuleCall {
 public:
  using Number = detail::Computed<T>;  ///< T, or float for bfloat16.

  View<T> weight;
  View<const T> gradient;
  double gradient_scale = 1;            ///< The clipping factor. `each` applies it; `gradient` is unscaled.
  std::int64_t step = 1;                ///< 1 at the update that creates the state.
  std::span<const View<Number>> state;  ///< In the order that the rule's `state(shape)` declares.

  /// Sets `weight(indices...) = value`, with stochastic rounding if the weight is bfloat16. A value that is
  /// not finite is refused, as such a gradient is.
  template <std::integral... Indices>
  void store(Number value, Indices... indices) const {
    if (!std::isfinite(value)) return inner_.guard().refused.raise_if(true);
    detail::Address<Number>(weight.data()).set(&weight(indices...) - weight.data(), value, inner_.rounding());
  }

  /// Runs `kernel(V& weight, V gradient, V&... state)` over all elements in one fused pass, where V is a Lane, with the
  /// first `States` state buffers. A bfloat16 weight is computed in float and rounded stochastically. An element that
  /// the kernel would make NaN or infinite stays as it was.
  template <int States = 0, std::copy_constructible Kernel>
  void each(const Kernel& kernel) const {
    for (int i = 0; i < States; ++i) {
      if (i < std::ssize(state) && state[i].shape() == weight.shape()) continue;
      detail::fail<ShapeError>("RuleCall::each: the rule must declare ", States, " state buffers of shape ",
                               weight.shape());
    }
    [&]<int... I>(std::integer_sequence<int, I...>) {
      detail::map<Number, D>(detail::InPlaceKernel<Kernel>{kernel, gradient_scale, inner_.guard()}, weight.shape(),
                             {weight, gradient, state[I]...},
                             {{weight, detail::Write::Assign, inner_.rounding()}, state[I]...});
    }(std::make_integer_sequence<int, States>());
  }

 private:
  friend detail::Access;

  RuleCall(detail::Access /*key*/, const detail::UpdateOperands<Number>& operands, double scale)
      : weight(static_cast<T*>(operands.weight), operands.part.place),
        gradient(static_cast<const T*>(operands.part.values), operands.part.place.shape),
        gradient_scale(scale),
        step(operands.part.parameter->state.steps),
        state(operands.views),
        inner_{operands.part.parameter,
               operands.part.place,
               operands.part.state_place != nullptr ? *operands.part.state_place : operands.part.parameter->layout,
               operands.part.scratch,
               operands.weight,
               operands.state,
               operands.part.is_sparse} {}

  detail::UpdateSite inner_;
};

namespace detail {

template <class R, class D, class T = float>
concept AppliesOn = requires(const R& rule, const RuleCall<T, D>& call) { rule.apply(call); };

}  // namespace detail

/// An optimizer's settings and formula; parameters own the state. `state(shape)` declares the state buffers,
/// `apply(RuleCall)` updates one parameter, and `name` tells one rule's state from another's.
/// A rule may also have `check()`, which throws for bad settings before a step starts, and
/// `static constexpr bool takes_slabs = true` if updating parts of a weight in turn gives the same result.
template <class R>
concept Rule =
    (detail::AppliesOn<R, Cpu> || detail::AppliesOn<R, Cuda>) && requires(const R& rule, const Shape& shape) {
      { R::name } -> std::convertible_to<std::string_view>;
      { rule.state(shape) } -> std::same_as<std::vector<RuleState>>;
    };

namespace detail {

/// Throws unless `takes(T{}, D{})` holds for the parameter's type and device.
template <std::predicate<float, Cpu> Takes>
void require_takes(const ParameterImpl& parameter, std::string_view who, std::string_view refusal, Takes takes) {
  if (with_real(parameter.type,
                [&]<Real T>(T type) { return parameter.device.is_host ? takes(type, Cpu{}) : takes(type, Cuda{}); }))
    return;
  fail<ValueError>(who, ": the ", name_of(parameter.type), " parameter of shape ", parameter.shape(), " is on ",
                   parameter.device.name, " but ", refusal, " for that type and device");
}

template <Rule R>
RuleSpec spec_of(const R& rule, const ParameterImpl& parameter) {
  require_takes(parameter, R::name, "the rule's apply does not take a RuleCall",
                []<Real T, Device D>(T, D) { return AppliesOn<R, D, T>; });
  RuleSpec spec{R::name, rule.state(parameter.shape())};
  if constexpr (requires { R::takes_slabs; }) spec.takes_slabs = R::takes_slabs;
  if constexpr (requires { Access::layout(rule, parameter.shape()); })
    spec.layout = Access::layout(rule, parameter.shape());
  return spec;
}

inline namespace engine {

/// For a slab, nothing is written but that slab of the weight and of its state.
template <Rule R, Real T, Device D>
void apply_rule(const R& rule, const GradientSlab& part, double scale) {
  if constexpr (!guards_itself<R>) {
    const View<T> gradient(static_cast<T*>(part.values), part.place.shape);
    map<Computed<T>, D>(ZeroUnlessFinite{{part.parameter->non_finite}}, gradient.shape(), {gradient}, {gradient});
  }
  update_with_state<Computed<T>, D>(
      spec_of(rule, *part.parameter), part,
      [&](const UpdateOperands<Computed<T>>& operands) { rule.apply(Access::make<RuleCall<T, D>>(operands, scale)); });
}

}  // namespace engine
}  // namespace detail

/// Declares one of the library's own rules, and lists its entry points.
#define SLIMGRAD_BUILT_IN_RULE(R)                        \
  template <>                                            \
  inline constexpr bool detail::guards_itself<R> = true; \
  SLIMGRAD_ENTRY_WITH(detail::apply_rule, R, float);     \
  SLIMGRAD_ENTRY_WITH(detail::apply_rule, R, double);    \
  SLIMGRAD_ENTRY_WITH(detail::apply_rule, R, bfloat16)

}  // namespace slimgrad
