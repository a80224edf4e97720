#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "slimgrad/schedule/emit.hpp"
#include "slimgrad/schedule/lifetimes.hpp"
#include "slimgrad/schedule/node_queue.hpp"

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

/// Follows the steps with byte counts in place of buffers.
inline std::size_t predict_growth(const Graph& graph, const Schedule& schedule) {
  std::int64_t live = 0;
  for (const Leaf* leaf : pending_leaves(graph)) live += static_cast<std::int64_t>(leaf->bytes());
  std::int64_t peak = live;
  const auto change = [&](std::size_t kept, std::size_t passing, std::size_t freed) {
    live += static_cast<std::int64_t>(kept);
    peak = std::max(peak, live + static_cast<std::int64_t>(passing));
    live -= static_cast<std::int64_t>(freed);
  };
  for (const Step& step : schedule.steps) {
    if (step.vertex < 0) continue;
    const Vertex& vertex = graph.vertices[step.vertex];
    const std::size_t fresh = step.donor < 0 ? vertex.bytes : 0;
    if (step.action == Action::Compute) change(fresh, vertex.op().traits.forward_scratch, 0);
    if (step.action == Action::NewGradient) change(fresh, 0, 0);
    if (step.action == Action::Differentiate) change(0, vertex.op().traits.backward_scratch, 0);
    if (step.action == Action::FreeValue || step.action == Action::FreeGradient) change(0, 0, vertex.bytes);
    if (step.action != Action::Update) continue;
    if (schedule.measuring) {
      change(0, size_of(vertex.node->type), vertex.gradient ? vertex.bytes : 0);
    } else {
      change(vertex.intent.state_bytes, 0, vertex.intent.keeps_gradient ? 0 : vertex.bytes);
    }
  }
  return static_cast<std::size_t>(peak);
}

inline Schedule make_schedule(const Graph& graph, bool measuring = false) {
  Schedule schedule;
  schedule.measuring = measuring;
  Emitter::emit(graph, schedule);
  Lifetimes::insert(graph, schedule);
  schedule.growth = predict_growth(graph, schedule);
  return schedule;
}

}  // namespace slimgrad::detail
