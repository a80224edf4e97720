#pragma once

#include <cstddef>
#include <cstdint>

#include "slimgrad/schedule/node_queue.hpp"
#include "slimgrad/schedule/step.hpp"

namespace slimgrad::detail {

/// The leaves that the pass will use and that are still only a Fill.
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

/// What one step does to live bytes: `added` and `scratch` are allocated together, then `scratch` and `freed` go.
struct Footprint {
  std::size_t added = 0;
  std::size_t scratch = 0;
  std::size_t freed = 0;
};

inline Footprint footprint(const Graph& graph, const Step& step, bool measuring) {
  if (step.action == Action::EndForward) return {graph.transit_bytes};
  const Vertex& vertex = graph.vertices[step.vertex];
  const std::size_t fresh = step.donor < 0 ? vertex.bytes : 0;
  switch (step.action) {
    case Action::Compute:
      return {fresh, vertex.passenger ? 0 : graph.traits(step.vertex).forward_scratch};
    case Action::Fetch:
    case Action::NewGradient:
      return {fresh};
    case Action::Differentiate:
      return {0, graph.backward_scratch(step.vertex, step.input)};
    case Action::FreeValue:
    case Action::FreeGradient:
      return {0, 0, vertex.bytes};
    case Action::BeginUpdate:
      return {measuring ? 0 : vertex.intent.state_bytes};
    case Action::Update:
      if (measuring) return {0, 0, vertex.gradient ? vertex.bytes : 0};
      return {vertex.intent.state_bytes, vertex.intent.scratch_bytes, vertex.intent.keeps_gradient ? 0 : vertex.bytes};
    default:
      return {};
  }
}

/// A GPU does about 1,000 multiply-adds while a byte crosses its bus, and most of a copy hides behind other work.
inline constexpr double cost_per_byte_moved = 250;

inline double forward_cost(const Graph& graph, const Step& step) {
  if (step.action == Action::Send || step.action == Action::Fetch) {
    return cost_per_byte_moved * static_cast<double>(graph.vertices[step.vertex].bytes);
  }
  if (step.action == Action::Compute && !graph.vertices[step.vertex].passenger) return graph.traits(step.vertex).cost;
  if (step.action == Action::Differentiate && graph.runs_in_slabs(step.vertex))
    return graph.chain_backward_work(step.vertex).cost;
  return 0;
}

/// Follows the steps with byte counts in place of buffers, to find the schedule's peak and its cost.
inline void predict(const Graph& graph, Schedule& schedule) {
  std::int64_t live = 0;
  for (const Leaf* leaf : pending_leaves(graph)) live += static_cast<std::int64_t>(leaf->bytes());
  std::int64_t peak = live;
  for (int i = 0; i < schedule.steps.size(); ++i) {
    const Step& step = schedule.steps[i];
    const Footprint bytes = footprint(graph, step, schedule.measuring);
    live += static_cast<std::int64_t>(bytes.added);
    if (live + static_cast<std::int64_t>(bytes.scratch) > peak) {
      peak = live + static_cast<std::int64_t>(bytes.scratch);
      schedule.peak_step = i;
    }
    live -= static_cast<std::int64_t>(bytes.freed);
    if (step.vertex >= 0) schedule.cost += forward_cost(graph, step);
  }
  schedule.growth = static_cast<std::size_t>(peak);
}

}  // namespace slimgrad::detail
