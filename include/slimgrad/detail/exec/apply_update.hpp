#pragma once

// Gives a rule the weight and the state that it updates, wherever they are.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "slimgrad/detail/backend/remote.hpp"
#include "slimgrad/detail/exec/gradient_consumer.hpp"
#include "slimgrad/detail/exec/rule_state.hpp"
#include "slimgrad/detail/exec/update_rows.hpp"
#include "slimgrad/detail/plan/update_requirements.hpp"
#include "slimgrad/detail/storage/activity.hpp"

namespace slimgrad::detail {

/// What a rule works on. The pointers are to where element 0 is, or would be.
template <std::floating_point T>
struct UpdateOperands {
  const GradientSlab& part;
  void* weight;
  std::span<void* const> state;    // In the order that the rule declares.
  std::span<const View<T>> views;  // The part's views of that. A buffer that cannot be viewed as Ts has a null one.
};

/// The room in which a piece of an offloaded parameter's value and state is updated.
class UpdateWindow {
 public:
  Index piece;  // In elements. It is all of them for a rule that takes no slabs.

  UpdateWindow(const RuleSpec& rule, const ParameterImpl& parameter)
      : piece(parameter.shape().elements()), rule_(rule), parameter_(parameter) {
    if (takes_slabs(rule, parameter))
      piece = std::min(piece, round_up(Index{parameter.device.is_host ? 256 : 4096} << 10, rule.layout.grain));
  }

  /// The bytes that those elements have in the value (buffer 0) or in a buffer of the state.
  [[nodiscard]] Range bytes_in(std::size_t buffer, Index first, Index end) const {
    const RuleState* const state = buffer > 0 ? &rule_.state[buffer - 1] : nullptr;
    const Index size = size_of(state != nullptr ? type_of_state(*state, parameter_) : parameter_.type);
    if (state == nullptr || state->shape == parameter_.shape()) return {first * size, end * size};
    if (end - first == parameter_.shape().elements()) return {0, state->shape.elements() * size};
    return {first / rule_.layout.grain * size, ceil_div(end, rule_.layout.grain) * size};
  }

  /// Where a buffer's piece lies in the room. One past the last buffer gives the room's size.
  [[nodiscard]] std::size_t offset_of(std::size_t buffer) const {
    std::size_t offset = 0;
    for (std::size_t i = 0; i < buffer; ++i) offset += round_up(bytes_in(i, 0, piece).end, 256);
    return offset;
  }

  [[nodiscard]] std::size_t bytes() const { return offset_of(rule_.state.size() + 1); }

 private:
  const RuleSpec& rule_;
  const ParameterImpl& parameter_;
};

/// Fetches, updates and writes back one run of an offloaded parameter, a piece at a time. `update` is given a part, and
/// the value and the state as `UpdateOperands` has them.
template <Device D>
[[gnu::cold]] void update_offloaded(const RuleSpec& rule, const GradientSlab& whole,
                                    FunctionRef<void(const GradientSlab&, const List<void*>&)> update) {
  const ParameterImpl& parameter = *whole.parameter;
  const UpdateWindow window(rule, parameter);
  // A policy that does not pass on its inner policy's Intent has had no scratch planned.
  const std::size_t unplanned = window.bytes() + bytes_of(computed(parameter.type), rule.layout.scratch);
  const Buffer own =
      whole.scratch != nullptr
          ? Buffer()
          : Buffer(allocator<D>(), unplanned, {Category::Temporary, "update", Shape(unplanned), parameter.sequence});
  char* const room = static_cast<char*>(own ? own.data() : whole.scratch);
  const Index count = whole.place.shape.elements();
  for (Index done = 0; done < count; done += window.piece) {
    GradientSlab part = whole;
    part.scratch = room + window.bytes();
    if (count > window.piece) {
      part.place = Layout(Shape(std::min(window.piece, count - done)));
      part.place.offset = whole.place.offset + done;
      part.state_place = &part.place;
      part.values = static_cast<char*>(whole.values) + bytes_of(parameter.type, done);
    }
    List<void*> origins;
    for (const bool fetches : {true, false}) {
      for (std::size_t i = 0; i <= rule.state.size(); ++i) {
        const Buffer& buffer = updated_buffer(rule, parameter, i);
        const Range bytes = window.bytes_in(i, part.place.offset, part.place.offset + part.place.shape.elements());
        char* const held = room + window.offset_of(i);
        fetches ? fetch_bytes<D>(buffer, bytes.begin, bytes.end - bytes.begin, held)
                : write_back<D>(held, buffer, bytes.begin, bytes.end - bytes.begin);
        if (fetches) origins.push_back(origin_of(held, bytes.begin));
      }
      if (fetches) update(part, origins);
    }
  }
}

[[gnu::cold]] inline void note_update(OpNote& note, std::string_view rule, const ParameterImpl& parameter) {
  note.reads(parameter.value.id(), Category::Parameter);
  note.reads(parameter.rows ? parameter.rows.values.data() : parameter.gradient.data(), Category::Gradient);
  for (const StateBuffer& state : parameter.state.buffers) note.reads(state.buffer.id(), Category::OptimizerState);
  note.writes(parameter.value.id(), Category::Parameter);
  std::string name(rule);
  for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  note.finish(name);
}

inline namespace engine {

template <OnDemand = OnDemand{}>
UpdateIntent intent_of_rule(const RuleSpec& rule, const ParameterImpl& parameter) {
  require_updatable(parameter);
  UpdateIntent intent{.keeps_gradient = false,
                      .takes_slabs = takes_slabs(rule, parameter),
                      .grain = rule.layout.grain,
                      .scratch_bytes = bytes_of(computed(parameter.type), rule.layout.scratch),
                      .row_bytes = update_bytes_of_row(rule, parameter)};
  (parameter.residence ? intent.offloaded_bytes : intent.state_bytes) = missing_state_bytes(parameter, rule);
  if (parameter.residence) intent.window_bytes = UpdateWindow(rule, parameter).bytes();
  return intent;
}
SLIMGRAD_ENTRY(intent_of_rule<>);

/// Calls `begin_update` unless that has been done, and then `apply`: once, or for each piece of an offloaded parameter
/// or of a sparse gradient.
template <std::floating_point T, Device D>
void update_with_state(const RuleSpec& rule, const GradientSlab& whole,
                       FunctionRef<void(const UpdateOperands<T>&)> apply) {
  ParameterImpl& parameter = *whole.parameter;
  OpNote note(allocator<D>());
  if (!whole.has_begun) begin_update<D>(parameter, rule);
  const auto update = [&](const GradientSlab& part, const List<void*>& buffers) {
    List<View<T>> views;
    for (const RuleState& declared : rule.state) {
      const bool viewable =
          !declared.holds_bytes && (part.state_place == nullptr || declared.shape == parameter.shape());
      views.push_back({viewable ? static_cast<T*>(buffers[views.size() + 1]) : nullptr,
                       part.state_place != nullptr ? *part.state_place : Layout(declared.shape)});
    }
    apply({part, buffers[0], {buffers.begin() + 1, buffers.end()}, {views.begin(), views.end()}});
  };
  if (whole.is_sparse) {
    update_rows<D>(rule, whole, update);
  } else if (parameter.residence) {
    update_offloaded<D>(rule, whole, update);
  } else {
    List<void*> buffers(1, parameter.value.data());
    for (const RuleState& declared : rule.state)
      buffers.push_back(find_state(parameter.state, declared.name)->buffer.data());
    update(whole, buffers);
  }
  if (note && !whole.has_begun) note_update(note, rule.name, parameter);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(update_with_state);

}  // namespace engine

}  // namespace slimgrad::detail
