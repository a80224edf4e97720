#pragma once

// Planning, allocating and running a rule's update of one parameter.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/memory/activity.hpp"
#include "slimgrad/optim/rule.hpp"

namespace slimgrad::detail {

template <Rule R>
void check_rule(const R& rule) {
  if constexpr (requires { rule.check(); }) rule.check();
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
[[gnu::noinline]] inline std::size_t missing_state_bytes(const Slot& slot, std::string_view rule,
                                                         const std::vector<RuleState>& wanted,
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

template <Device D>
[[gnu::cold, gnu::noinline]] void add_state(Slot& slot, const RuleState& declared, const Share& share) {
  const Type type = type_of_state(declared, slot);
  const Shape held = share.held(declared.shape);
  const Buffer buffer(allocator<D>(), held.elements() * size_of(type),
                      {Category::OptimizerState, lasting(std::string(declared.name)), held, slot.sequence});
  with_computed(type, [&]<Real T>(T) { fill<T, D>({{buffer.data(), type}, held}, 0); });
  slot.state.buffers.push_back({std::string(declared.name), declared.shape, type, buffer});
  slot.state.share = share;
}

[[gnu::cold, gnu::noinline]] inline void restart_state(Slot& slot, std::string_view rule) {
  slot.state = {std::string(rule), 0, {}};
}

/// Allocates whatever state is missing, counts the step, and readies the value to change.
template <Device D>
[[gnu::noinline]] void begin_update(Slot& slot, std::string_view rule, const std::vector<RuleState>& wanted,
                                    const Share& share = {}) {
  OptimizerState& state = slot.state;
  if (state.rule != rule || (state.buffers.empty() && !wanted.empty())) restart_state(slot, rule);
  for (const RuleState& declared : wanted) {
    if (find_state(state, declared.name) == nullptr) add_state<D>(slot, declared, share);
  }
  ++state.steps;
  slot.begin_edit();
}

/// Only a rule that says so, and whose state lines up with the weight, is fed slabs. The library's own may instead have
/// state for each `grain(shape)` elements, and may ask for `scratch(shape)` numbers.
template <Rule R>
update::Intent intent_of_rule(const R& rule, const Slot& slot) {
  require_takes(slot, R::name, "the rule's apply does not take a RuleCall",
                []<Real T, Device D>(T, D) { return AppliesOn<R, D, T>; });
  const std::vector<RuleState> state = rule.state(slot.shape());
  update::Intent intent{.keeps_gradient = false, .state_bytes = missing_state_bytes(slot, R::name, state)};
  if constexpr (requires { R::takes_slabs; }) intent.takes_slabs = R::takes_slabs;
  if constexpr (requires { rule.grain(Reserved{}, slot.shape()); }) {
    intent.grain = rule.grain(Reserved{}, slot.shape());
  } else {
    for (const RuleState& declared : state) intent.takes_slabs = intent.takes_slabs && declared.shape == slot.shape();
  }
  if constexpr (requires { rule.scratch(Reserved{}, slot.shape()); })
    intent.scratch_bytes = rule.scratch(Reserved{}, slot.shape()) * size_of(computed(slot.type));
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

/// The buffers that a rule can be given views of. The rest have null ones.
template <Arithmetic T>
[[gnu::noinline]] List<View<T>> state_views(const Slot& slot, const std::vector<RuleState>& wanted,
                                            const Layout* part) {
  List<View<T>> views;
  for (const RuleState& declared : wanted) {
    const bool viewable = !declared.holds_bytes && (part == nullptr || declared.shape == slot.shape());
    views.push_back({viewable ? find_state(slot.state, declared.name)->buffer.template as<T>() : nullptr,
                     part != nullptr ? *part : Layout(declared.shape)});
  }
  return views;
}

/// For a slab, `begin_update` has been called, and nothing is written but that slab of the weight and of its state.
template <Rule R, Real T, Device D>
void apply_rule(const R& rule, const update::Gradient<T, D>& gradient) {
  const GradientSlab& part = part_of(gradient);
  Slot& slot = *part.slot;
  const std::vector<RuleState> wanted = rule.state(slot.shape());
  OpNote note(allocator<D>());
  if (!part.has_begun) begin_update<D>(slot, R::name, wanted);
  const List<View<Computed<T>>> state = state_views<Computed<T>>(slot, wanted, part.state_place);
  rule.apply(
      RuleCall<T, D>{{slot.value.as<T>(), part.place},
                     gradient.values(),
                     gradient.scale(),
                     slot.state.steps,
                     {state.begin(), state.end()},
                     {&slot, part.place, part.state_place != nullptr ? *part.state_place : slot.layout, part.scratch}});
  if (note && !part.has_begun) note_update(note, R::name, slot);
}

}  // namespace slimgrad::detail
