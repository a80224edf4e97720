#pragma once

#include <span>

#include "slimgrad/schedule/executor.hpp"
#include "slimgrad/schedule/stream.hpp"
#include "slimgrad/schedule/trace.hpp"

namespace slimgrad::detail {

/// Gives every root's node a value, in one pass that saves nothing for backward.
template <Device D>
void read(std::span<const Edge> roots) {
  if (roots.size() == 1 && roots[0].node->is_leaf()) return static_cast<Leaf&>(*roots[0].node).materialize();
  if (roots.size() == 1 && roots[0].node->value) return;
  Graph graph = Tracer::trace(roots, false, {}, [](const Slot&) { return update::Intent{.wanted = false}; });
  Streamer::rewrite(graph, Backend<D>::slab_limits());
  const Schedule schedule = make_schedule(graph);
  allocator<D>().require_room("reading a Tensor", schedule.growth);
  Executor<D> executor(graph, schedule);
  executor.run();
  executor.keep_roots(roots);
}

template <Element T, Device D>
View<const T> read_view(const Edge& edge) {
  read<D>(std::span(&edge, 1));
  return {edge.node->value.as<T>(), edge.layout};
}

/// A dense copy.
template <Element T, Device D>
Buffer copy_of(const View<const T>& view, Category category) {
  Buffer buffer = make_buffer<T, D>(view.size(), category);
  copy<T, D>(view.shape(), view, View<T>(buffer.as<T>(), view.shape()));
  return buffer;
}

/// The value of an edge that has been read, without its recipe.
inline Edge constant_of(const Edge& edge) {
  return make_edge<Leaf>(edge.node->type, edge.node->shape(), edge.node->value).viewed(edge.layout);
}

}  // namespace slimgrad::detail
