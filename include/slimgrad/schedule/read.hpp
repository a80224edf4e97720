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
Region<const Computed<T>> read_view(const Edge& edge) {
  read<D>(std::span(&edge, 1));
  return edge.node->region<Computed<T>>(edge.node->value.data(), edge.layout);
}

/// A dense copy.
template <Element T, Device D>
Buffer copy_of(const Region<const Computed<T>>& view, const Purpose& purpose) {
  Buffer buffer = make_buffer<T, D>(purpose);
  copy<Computed<T>, D>(view.shape(), view, View<T>(buffer.as<T>(), view.shape()));
  return buffer;
}

/// A view's elements as Ts in row-major order, copied only if they have to be.
template <Element T, Device D>
class DenseView {
 public:
  explicit DenseView(const Region<const Computed<T>>& view)
      : copy_(view.layout().is_dense() && view.data().type == type_of<T>
                  ? Buffer()
                  : copy_of<T, D>(view, {Category::Temporary, "copy", view.shape()})),
        data_(copy_ ? copy_.as<T>() : view.data().template as<T>()) {}

  [[nodiscard]] const T* data() const { return data_; }

 private:
  Buffer copy_;
  const T* data_;
};

}  // namespace slimgrad::detail
