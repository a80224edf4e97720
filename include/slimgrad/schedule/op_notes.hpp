#pragma once

// Describes a step that has just run to the profiles that are watching.

#include <string>

#include "slimgrad/memory/activity.hpp"
#include "slimgrad/schedule/graph.hpp"

namespace slimgrad::detail {

inline Category gradient_category(const Vertex& vertex) {
  return vertex.is_parameter() ? Category::Gradient : Category::AutogradDetail;
}

inline Category value_category(const Vertex& vertex) {
  return vertex.resident ? vertex.node->value.purpose().category : Category::Activation;
}

/// A chain is named by its members.
[[gnu::cold]] inline std::string step_name(const Graph& graph, int v) {
  if (!graph.runs_in_slabs(v)) return std::string(graph.traits(v).name);
  const Chain& chain = graph.chains[graph.vertices[v].chain];
  std::string name;
  for (int m = 0; m < chain.member_count; ++m) {
    name.append(m > 0 ? "+" : "").append(graph.members[chain.first_member + m].op->traits.name);
  }
  return name;
}

[[gnu::cold]] inline void note_forward(OpNote& note, const Graph& graph, int v, const Call& call, bool redone) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Vertex& from = graph.vertices[graph.inputs(v)[i].from];
    if (from.passenger && !redone) {
      note.writes(call.inputs[i].value, Category::Activation);
    } else {
      note.reads(call.inputs[i].value, value_category(from));
    }
  }
  note.writes(call.result.value, Category::Activation);
  note.writes(call.scratch, Category::Temporary);
  note.finish(step_name(graph, v).append(redone ? " again" : ""));
}

/// A weight whose gradient is streamed is updated inside the step, unless the pass is only `measuring`.
[[gnu::cold]] inline void note_backward(OpNote& note, const Graph& graph, int v, int only, const Call& call,
                                        bool measuring) {
  bool updates = false;
  note.reads(call.result.gradient, Category::AutogradDetail);
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    const Vertex& from = graph.vertices[graph.inputs(v)[i].from];
    note.reads(call.inputs[i].value, value_category(from));
    note.writes(call.inputs[i].gradient, gradient_category(from));
    if (!from.streamed || measuring || (only >= 0 && only != i)) continue;
    updates = true;
    note.reads(from.node->value.data(), Category::Parameter);
    for (const StateBuffer& state : from.slot().state.buffers)
      note.reads(state.buffer.data(), Category::OptimizerState);
    note.writes(from.node->value.data(), Category::Parameter);
  }
  note.reads(call.result.value, Category::Activation);
  note.writes(call.scratch, Category::Temporary);
  note.finish(step_name(graph, v).append(updates ? " backward and update" : " backward"));
}

}  // namespace slimgrad::detail
