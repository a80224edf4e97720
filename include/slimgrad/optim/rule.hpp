#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/schedule/update_policy.hpp"

namespace slimgrad {

/// One buffer that a rule keeps for a parameter. It starts as zeros, in the parameter's type or, for bfloat16, in
/// float.
struct RuleState {
  std::string_view name;
  Shape shape;
  bool holds_bytes = false;  ///< For the library's own rules.
};

namespace detail {

/// Marks the members that only the library's own rules have.
struct Reserved {};

/// What the library's own rules know besides the views.
struct UpdateSite {
  const Slot* slot;
  Layout place;        // Of the weight's view, within the parameter.
  Layout state_place;  // Of the same elements, within the state that this process holds.
  void* scratch;

  [[nodiscard]] Dither dither() const { return slot->dither().from(place.offset); }
};

/// Adapts a kernel that changes its arguments to `map`.
template <std::copy_constructible Kernel>
struct InPlaceKernel {
  Kernel kernel;
  double scale;

  template <Lane V, std::same_as<V>... State>
  SLIMGRAD_FN Lanes<V, 1 + sizeof...(State)> operator()(V weight, V gradient, State... state) const {
    kernel(weight, gradient * V(scale), state...);
    return {weight, state...};
  }
};

}  // namespace detail

/// One parameter's update, as a rule sees it.
template <Real T, Device D = Cpu>
struct RuleCall {
  using Number = detail::Computed<T>;  ///< T, or float for bfloat16.

  View<T> weight;
  View<const T> gradient;
  double gradient_scale = 1;            ///< From clipping. `each` applies it.
  std::int64_t step = 1;                ///< 1 at the update that creates the state.
  std::span<const View<Number>> state;  ///< In the order declared.
  detail::UpdateSite site;

  /// `weight(indices...) = value`, but rounded stochastically to bfloat16.
  template <std::integral... Indices>
  void store(Number value, Indices... indices) const {
    detail::Address<Number>(weight.data()).set(&weight(indices...) - weight.data(), value, site.dither());
  }

  /// One fused pass of `kernel(V& weight, V gradient, V&... state)` over lanes, with the first `States` buffers.
  /// It computes a bfloat16 weight in float, and rounds it stochastically.
  template <int States = 0, std::copy_constructible Kernel>
  void each(const Kernel& kernel) const {
    for (int i = 0; i < States; ++i) {
      if (i < std::ssize(state) && state[i].shape() == weight.shape()) continue;
      detail::fail<ShapeError>("RuleCall::each: the rule must declare ", States, " state buffers of shape ",
                               weight.shape());
    }
    [&]<int... I>(std::integer_sequence<int, I...>) {
      detail::map<Number, D>(detail::InPlaceKernel<Kernel>{kernel, gradient_scale}, weight.shape(),
                             {weight, gradient, state[I]...},
                             {{weight, detail::Write::Store, site.dither()}, state[I]...});
    }(std::make_integer_sequence<int, States>());
  }
};

namespace detail {

template <class R, class D, class T = float>
concept AppliesOn = requires(const R& rule, const RuleCall<T, D>& call) { rule.apply(call); };

}  // namespace detail

/// An optimizer's settings and formula; parameters own the state. `name` tells one rule's state from another's.
/// A rule may also have `check()`, which throws for bad settings before a step starts, and
/// `static constexpr bool takes_slabs = true` if updating parts of a weight in turn gives the same result.
template <class R>
concept Rule =
    (detail::AppliesOn<R, Cpu> || detail::AppliesOn<R, Cuda>) && requires(const R& rule, const Shape& shape) {
      { R::name } -> std::convertible_to<std::string_view>;
      { rule.state(shape) } -> std::same_as<std::vector<RuleState>>;
    };

}  // namespace slimgrad
