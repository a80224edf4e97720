#pragma once

#include <utility>

#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// Makes an op that exists for one pass only, in the place of `original` and under its save policy.
template <std::derived_from<Op> StandIn, class... Arguments>
  requires std::constructible_from<StandIn, Arguments...>
[[gnu::cold]] StandIn& make_stand_in(Graph& graph, Op& original, Arguments&&... arguments) {
  const Edge edge = make_edge<StandIn>(std::forward<Arguments>(arguments)...);
  auto& op = static_cast<StandIn&>(*edge.node);
  op.save_tag = original.save_tag;
  graph.made.push_back(edge.node);
  graph.replaced.push_back(&original);
  return op;
}

/// The vertex of a stand-in for the op of `original`.
inline Vertex vertex_of(Op& stand_in, Vertex original) {
  original.node = &stand_in;
  original.bytes = stand_in.bytes();
  return original;
}

}  // namespace slimgrad::detail
