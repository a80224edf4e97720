#pragma once

#include <algorithm>
#include <cstddef>

#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/plan/instruction.hpp"
#include "slimgrad/detail/plan/node_queue.hpp"
#include "slimgrad/detail/storage/memory_tally.hpp"
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail {

/// The leaves that the pass will use and that are still only a LazyInitializer.
[[gnu::noinline]] inline List<Leaf*> pending_leaves(const Graph& graph) {
  List<Node*> used;
  for (const Vertex& vertex : graph.vertices) {
    if (vertex.node->is_leaf()) used.push_back(vertex.node);
    if (vertex.effect) vertex.op().list_effect_targets(used);
  }
  NodeQueue queue;
  for (Node* node : used) {
    if (static_cast<Leaf*>(node)->is_pending()) queue.push(*node);
  }
  List<Leaf*> pending;
  while (!queue.empty()) {
    auto* leaf = static_cast<Leaf*>(queue.pop().node);
    if (pending.empty() || leaf != pending.end()[-1]) pending.push_back(leaf);
  }
  return pending;
}

inline Footprint initial_footprint(const Leaf& leaf) {
  if (leaf.initialize == nullptr) return {leaf.bytes()};
  const auto& parameter = static_cast<const ParameterImpl&>(leaf);
  const Index elements = leaf.shape().elements();
  return {parameter.is_remote() ? 0 : parameter.stored_bytes(),
          bytes_of(leaf.type, std::min(elements, StagedCopy::most_elements)) +
              (parameter.device.is_host ? 2 * StagedCopy::buffer_bytes(elements) : 0)};
}

/// A pass starts by running its lazy initializers.
inline MemoryTally tally_at_start(const Graph& graph) {
  MemoryTally tally;
  for (const Leaf* leaf : pending_leaves(graph)) tally.follow(initial_footprint(*leaf));
  return tally;
}

/// A policy that reads a float gradient of a low-precision parameter gets a rounded copy, which then takes its place.
inline Footprint update_footprint(const Vertex& vertex) {
  const UpdateIntent& intent = vertex.intent;
  const std::size_t copy = vertex.upcast && !intent.only_stores ? vertex.bytes : 0;
  const std::size_t replaced = copy > 0 ? vertex.gradient_bytes() : 0;
  // A new gradient takes in the rows that were stored.
  const std::size_t stored_rows = vertex.parameter().rows.bytes();
  const std::size_t own = !vertex.is_sparse() ? vertex.bytes : vertex.gradient ? vertex.gradient_bytes() : stored_rows;
  return {intent.state_bytes + copy, intent.scratch_bytes + intent.window_bytes,
          replaced + (vertex.gradient ? stored_rows : 0) + (intent.keeps_gradient ? 0 : own)};
}

inline Footprint footprint(const Graph& graph, const Instruction& instruction, bool measuring) {
  if (instruction.action == Action::EndForward) return {graph.update_buffers.bytes};
  const Vertex& vertex = graph.vertices[instruction.vertex];
  const std::size_t fresh = instruction.donor < 0 ? vertex.bytes : 0;
  switch (instruction.action) {
    case Action::Compute:
      return {fresh, vertex.intermediate
                         ? 0
                         : graph.traits(instruction.vertex).forward_scratch + graph.window_bytes(instruction)};
    case Action::Fetch:
      return {fresh};
    case Action::NewGradient:
      return {instruction.donor < 0 ? vertex.gradient_bytes() : 0};
    case Action::Differentiate:
      return {0, graph.backward_scratch(instruction.vertex, instruction.input) +
                     graph.term_bytes(instruction.vertex, instruction.input) + graph.window_bytes(instruction)};
    case Action::FreeValue:
    case Action::FreeGradient:
      return {0, 0, vertex.bytes};
    case Action::BeginUpdate:
      return {measuring ? 0 : vertex.intent.state_bytes};
    case Action::Update:
      if (measuring) return {0, 0, vertex.gradient ? vertex.gradient_bytes() : 0};
      return update_footprint(vertex);
    default:
      return {};
  }
}

/// Ops cost their multiply-adds, of which a GPU's tensor cores do about twelve in bfloat16 for one in float.
inline double cost_of_moving(const Graph& graph, int v) {
  const Vertex& vertex = graph.vertices[v];
  const SaveTag& store = *graph.stores[vertex.store];
  const double speed = !store.device->is_host && is_low_precision(vertex.node->type) ? 12 : 1;
  return speed * store.cost_per_byte * static_cast<double>(vertex.bytes);
}

inline double forward_cost(const Graph& graph, const Instruction& instruction) {
  if (instruction.action == Action::Send || instruction.action == Action::Fetch)
    return cost_of_moving(graph, instruction.vertex);
  if (instruction.action == Action::Compute && !graph.vertices[instruction.vertex].intermediate)
    return graph.traits(instruction.vertex).cost;
  if (instruction.action == Action::Differentiate && graph.runs_in_slabs(instruction.vertex))
    return graph.chain_backward_work(instruction.vertex).cost;
  return 0;
}

/// Runs the instructions with byte counts in place of buffers, to find the schedule's peak memory and its cost.
inline void simulate_memory(const Graph& graph, Schedule& schedule) {
  MemoryTally tally = tally_at_start(graph);
  for (int i = 0; i < schedule.instructions.size(); ++i) {
    const Instruction& instruction = schedule.instructions[i];
    if (tally.follow(footprint(graph, instruction, schedule.measuring))) schedule.peak_instruction = i;
    if (instruction.vertex >= 0) schedule.cost += forward_cost(graph, instruction);
    if (instruction.action == Action::Send) schedule.stored_bytes += graph.vertices[instruction.vertex].bytes;
  }
  for (int v = 0; !graph.stores.empty() && v < graph.size(); ++v) {
    if (!graph.is_stored_in_slabs(v)) continue;
    schedule.cost += 2 * cost_of_moving(graph, v);
    schedule.stored_bytes += graph.vertices[v].bytes;
  }
  schedule.growth = tally.growth();
}

}  // namespace slimgrad::detail
