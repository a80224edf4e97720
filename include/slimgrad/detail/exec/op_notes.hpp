#pragma once

// Describes an op that has just run to the profiles that are watching.

#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/storage/activity.hpp"

namespace slimgrad::detail {

inline Category gradient_category(const Vertex& vertex) {
  return vertex.is_parameter() ? Category::Gradient : Category::AutogradDetail;
}

inline Category value_category(const Vertex& vertex) {
  return vertex.resident ? vertex.node->value.purpose().category : Category::Activation;
}

/// A weight that is seen through a window counts as read, wherever it is.
inline const void* id_of(const Graph& graph, const Link& link, const Operand& operand, bool is_read) {
  return link.window >= 0 && is_read ? graph.vertices[link.from].node->value.id() : operand.value;
}

[[gnu::cold]] inline void note_forward(OpNote& note, const Graph& graph, int v, const Call& call, bool recomputed) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Vertex& from = graph.vertices[graph.inputs(v)[i].from];
    if (from.intermediate && !recomputed) {
      note.writes(call.inputs[i].value, Category::Activation);
    } else {
      note.reads(id_of(graph, graph.inputs(v)[i], call.inputs[i], true), value_category(from));
    }
  }
  note.writes(call.result.value, Category::Activation);
  note.writes(call.scratch, Category::Temporary);
  note.finish(graph.op_name(v).append(recomputed ? " again" : ""));
}

/// A weight whose gradient is streamed is updated inside the op's backward, unless the pass is only `measuring`.
[[gnu::cold]] inline void note_backward(OpNote& note, const Graph& graph, int v, int only, const Call& call,
                                        bool measuring) {
  bool updates = false;
  const InputSet reads = graph.backward_needs(v, only).inputs;
  note.reads(call.result.gradient, Category::AutogradDetail);
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    const Vertex& from = graph.vertices[graph.inputs(v)[i].from];
    note.reads(id_of(graph, graph.inputs(v)[i], call.inputs[i], (reads & input_bit(i)) != 0), value_category(from));
    note.writes(call.inputs[i].gradient, gradient_category(from));
    if (!from.streams(false) || measuring || !graph.differentiates(v, only, i)) continue;
    updates = true;
    note.reads(from.node->value.id(), Category::Parameter);
    for (const StateBuffer& state : from.parameter().state.buffers)
      note.reads(state.buffer.id(), Category::OptimizerState);
    note.writes(from.node->value.id(), Category::Parameter);
  }
  note.reads(call.result.value, Category::Activation);
  note.writes(call.scratch, Category::Temporary);
  note.finish(graph.op_name(v).append(updates ? " backward and update" : " backward"));
}

}  // namespace slimgrad::detail
