#pragma once

// Planning and allocating a rule's optimizer state.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/exec/gradient_consumer.hpp"
#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/storage/activity.hpp"

namespace slimgrad {

/// One buffer that a rule keeps for a parameter. It starts as zeros, in the parameter's type or, for bfloat16, in
/// float.
struct RuleState {
  std::string_view name;
  Shape shape;
  bool holds_bytes = false;  ///< True for the one-byte moments of AdamW8bit.
};

namespace detail {

/// What only the library's own rules can ask for.
struct RuleLayout {
  Index grain = 1;    // Some of the state has one number for this many weights.
  Index scratch = 0;  // The elements of scratch that it needs during the update.
};

/// What a rule wants for one parameter, without the rule's type.
struct RuleSpec {
  std::string_view name;
  std::vector<RuleState> state;
  bool takes_slabs = false;
  RuleLayout layout{};
};

inline Type type_of_state(const RuleState& state, const ParameterImpl& parameter) {
  return state.holds_bytes ? Type::Byte : computed(parameter.type);
}

inline const StateBuffer* find_state(const OptimizerState& state, std::string_view name) {
  for (const StateBuffer& buffer : state.buffers) {
    if (buffer.name == name) return &buffer;
  }
  return nullptr;
}

/// The value (buffer 0) or a buffer of the state, once `begin_update` has made that.
inline const Buffer& updated_buffer(const RuleSpec& rule, const ParameterImpl& parameter, std::size_t buffer) {
  return buffer == 0 ? parameter.value : find_state(parameter.state, rule.state[buffer - 1].name)->buffer;
}

/// The bytes of state that `rule` has yet to allocate for a parameter. Throws if another rule's state is there.
[[gnu::noinline]] inline std::size_t missing_state_bytes(const ParameterImpl& parameter, const RuleSpec& rule,
                                                         const StatePartition* partition = nullptr) {
  if (!parameter.state.buffers.empty() && parameter.state.rule != rule.name) {
    fail<ValueError>(rule.name, ": the parameter of shape ", parameter.shape(), " holds the state of ",
                     parameter.state.rule, "; call sg::clear_state(model) before changing rules");
  }
  std::size_t bytes = 0;
  for (const RuleState& state : rule.state) {
    const StateBuffer* found = find_state(parameter.state, state.name);
    const Type type = type_of_state(state, parameter);
    if (found == nullptr) {
      bytes += bytes_of(type, checked_elements(rule.name, held_part(partition, state.shape)));
    } else if (found->shape != state.shape || found->type != type) {
      fail<ValueError>(rule.name, ": its state '", state.name, "' is ", name_of(found->type), found->shape,
                       " but is now declared as ", name_of(type), state.shape, "; call sg::clear_state(model) first");
    }
  }
  return bytes;
}

template <Device D>
[[gnu::cold, gnu::noinline]] void add_state(ParameterImpl& parameter, const RuleState& declared,
                                            const Partition& partition) {
  const Type type = type_of_state(declared, parameter);
  const Shape held = held_part(partition.get(), declared.shape);
  const Buffer buffer = parameter.residence.allocate(
      parameter.device, bytes_of(type, held.elements()),
      {Category::OptimizerState, intern(std::string(declared.name)), held, parameter.sequence});
  if (parameter.residence.pinned) std::fill_n(buffer.byte(0), buffer.bytes(), 0);
  if (!parameter.residence) with_computed(type, [&]<Real T>(T) { fill<T, D>({{buffer.data(), type}, held}, 0); });
  parameter.state.buffers.push_back({std::string(declared.name), declared.shape, type, buffer});
  parameter.state.partition = partition;
}

[[gnu::cold, gnu::noinline]] inline void restart_state(ParameterImpl& parameter, std::string_view rule) {
  parameter.state = {std::string(rule), 0, {}};
}

/// Allocates whatever state is missing, counts the step, and prepares the value to change.
template <Device D>
[[gnu::noinline]] void begin_update(ParameterImpl& parameter, const RuleSpec& rule,
                                    const Partition& partition = nullptr) {
  OptimizerState& state = parameter.state;
  if (state.rule != rule.name || (state.buffers.empty() && !rule.state.empty())) restart_state(parameter, rule.name);
  for (const RuleState& declared : rule.state) {
    if (find_state(state, declared.name) == nullptr) add_state<D>(parameter, declared, partition);
  }
  ++state.steps;
  parameter.begin_edit();
}

/// A rule is given slabs only if it accepts them and its state lines up with the weight.
inline bool takes_slabs(const RuleSpec& rule, const ParameterImpl& parameter) {
  bool lines_up = true;
  for (const RuleState& declared : rule.state) lines_up = lines_up && declared.shape == parameter.shape();
  return rule.takes_slabs && (lines_up || rule.layout.grain > 1);
}

}  // namespace detail
}  // namespace slimgrad
