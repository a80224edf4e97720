#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/memory/activity.hpp"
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

namespace detail {

template <Rule R>
void check_rule(const R& rule) {
  if constexpr (requires { rule.check(); }) rule.check();
}

template <Rule R>
void check_device(const Slot& slot) {
  if (with_real(slot.type,
                [&]<Real T>(T) { return slot.device.is_host ? AppliesOn<R, Cpu, T> : AppliesOn<R, Cuda, T>; }))
    return;
  fail<ValueError>(R::name, ": the ", name_of(slot.type), " parameter of shape ", slot.shape(), " is on ",
                   slot.device.name, " but the rule's apply does not take a RuleCall for that type and device");
}

inline const StateBuffer* find_state(const OptimizerState& state, std::string_view name) {
  for (const StateBuffer& buffer : state.buffers) {
    if (buffer.name == name) return &buffer;
  }
  return nullptr;
}

inline Type type_of_state(const RuleState& state, const Slot& slot) {
  return state.holds_bytes ? Type::Byte : computed(slot.type);
}

/// The bytes of state that `rule` has yet to allocate for a parameter. Throws if another rule's state is there.
inline std::size_t missing_state_bytes(const Slot& slot, std::string_view rule, const std::vector<RuleState>& wanted,
                                       const Share& share = {}) {
  if (!slot.state.buffers.empty() && slot.state.rule != rule) {
    fail<ValueError>(rule, ": the parameter of shape ", slot.shape(), " holds the state of ", slot.state.rule,
                     "; call sg::clear_state(model) before changing rules");
  }
  std::size_t bytes = 0;
  for (const RuleState& state : wanted) {
    const StateBuffer* found = find_state(slot.state, state.name);
    if (found == nullptr) {
      bytes += checked_elements(rule, share.held(state.shape)) * size_of(type_of_state(state, slot));
    } else if (found->shape != state.shape || found->type != type_of_state(state, slot)) {
      fail<ValueError>(rule, ": its state '", state.name, "' is ", name_of(found->type), found->shape,
                       " but is now declared as ", name_of(type_of_state(state, slot)), state.shape,
                       "; call sg::clear_state(model) first");
    }
  }
  return bytes;
}

/// Allocates whatever state is missing, counts the step, and readies the value to change.
template <Device D>
[[gnu::noinline]] void begin_update(Slot& slot, std::string_view rule, const std::vector<RuleState>& wanted,
                                    const Share& share = {}) {
  OptimizerState& state = slot.state;
  if (state.rule != rule || (state.buffers.empty() && !wanted.empty())) state = {std::string(rule), 0, {}};
  for (const RuleState& declared : wanted) {
    if (find_state(state, declared.name) != nullptr) continue;
    const Type type = type_of_state(declared, slot);
    const Shape held = share.held(declared.shape);
    const Buffer buffer(allocator<D>(), held.elements() * size_of(type),
                        {Category::OptimizerState, lasting(std::string(declared.name)), held, slot.sequence});
    with_computed(type, [&]<Real T>(T) { fill<T, D>({{buffer.data(), type}, held}, 0); });
    state.share = share;
    state.buffers.push_back({std::string(declared.name), declared.shape, type, buffer});
  }
  ++state.steps;
  slot.begin_edit();
}

/// Only a rule that says so, and whose state lines up with the weight, is fed slabs. The library's own may instead have
/// state for each `grain(shape)` elements, and may ask for `scratch(shape)` numbers.
template <Rule R>
update::Intent intent_of_rule(const R& rule, const Slot& slot) {
  check_device<R>(slot);
  const std::vector<RuleState> state = rule.state(slot.shape());
  update::Intent intent{.keeps_gradient = false, .state_bytes = missing_state_bytes(slot, R::name, state)};
  if constexpr (requires { R::takes_slabs; }) intent.takes_slabs = R::takes_slabs;
  if constexpr (requires { rule.grain(slot.shape()); }) {
    intent.grain = rule.grain(slot.shape());
  } else {
    for (const RuleState& declared : state) intent.takes_slabs = intent.takes_slabs && declared.shape == slot.shape();
  }
  if constexpr (requires { rule.scratch(slot.shape()); })
    intent.scratch_bytes = rule.scratch(slot.shape()) * size_of(computed(slot.type));
  return intent;
}

[[gnu::cold]] inline void note_update(OpNote& note, std::string_view rule, const Slot& slot) {
  note.reads(slot.value.data(), Category::Parameter);
  note.reads(slot.gradient.data(), Category::Gradient);
  for (const StateBuffer& state : slot.state.buffers) note.reads(state.buffer.data(), Category::OptimizerState);
  note.writes(slot.value.data(), Category::Parameter);
  std::string name(rule);
  for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  note.finish(name);
}

/// For a slab, `begin_update` has been called, and nothing is written but that slab of the weight and of its state.
template <Rule R, Real T, Device D>
void apply_rule(const R& rule, const update::Gradient<T, D>& gradient) {
  Slot& slot = gradient.slot();
  const std::vector<RuleState> wanted = rule.state(slot.shape());
  OpNote note(allocator<D>());
  if (!gradient.is_slab()) begin_update<D>(slot, R::name, wanted);
  const Layout* part = gradient.state_place();
  List<View<Computed<T>>> state;
  for (const RuleState& declared : wanted) {
    const bool viewable = !declared.holds_bytes && (part == nullptr || declared.shape == slot.shape());
    state.push_back({viewable ? find_state(slot.state, declared.name)->buffer.template as<Computed<T>>() : nullptr,
                     part != nullptr ? *part : Layout(declared.shape)});
  }
  rule.apply(RuleCall<T, D>{{slot.value.as<T>(), gradient.place()},
                            gradient.values(),
                            gradient.scale(),
                            slot.state.steps,
                            {state.begin(), state.end()},
                            {&slot, gradient.place(), part != nullptr ? *part : slot.layout, gradient.scratch()}});
  if (note && !gradient.is_slab()) note_update(note, R::name, slot);
}

}  // namespace detail
}  // namespace slimgrad
