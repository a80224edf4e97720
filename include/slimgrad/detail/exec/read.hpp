#pragma once

#include <span>

#include "slimgrad/detail/exec/dense_value.hpp"
#include "slimgrad/detail/exec/executor.hpp"
#include "slimgrad/detail/exec/history.hpp"
#include "slimgrad/detail/plan/fuse_activations.hpp"
#include "slimgrad/detail/plan/group_chains.hpp"
#include "slimgrad/detail/plan/join_sinks.hpp"
#include "slimgrad/detail/plan/plan_windows.hpp"
#include "slimgrad/detail/plan/trace.hpp"

namespace slimgrad::detail {

inline namespace engine {

/// Gives every root's node a value, in one pass that saves nothing for backward.
template <Device D>
void read(std::span<const Edge> roots) {
  if (roots.size() == 1 && roots[0].node->is_leaf()) return static_cast<Leaf&>(*roots[0].node).materialize();
  if (roots.size() == 1 && roots[0].node->value) return;
  Graph graph = Tracer::trace(roots, false, {}, [](const ParameterImpl&) { return UpdateIntent{.wanted = false}; });
  ActivationFuser::rewrite(graph);
  SinkJoiner<D>::rewrite(graph);
  ChainGrouper::rewrite(graph, Backend<D>::slab_limits());
  WindowPlanner::rewrite(graph, Backend<D>::slab_limits());
  const Schedule schedule = make_schedule(graph);
  allocator<D>().require_room("reading a Tensor", schedule.growth);
  Executor<D> executor(graph, schedule);
  executor.run();
  executor.keep_roots(roots);
  limit_history(graph, roots);
  settle_roots(roots);
}
SLIMGRAD_ENTRY_FOR_DEVICES(read);

template <Device D>
Buffer dense_value(const Edge& edge) {
  read<D>(std::span(&edge, 1));
  edge.node->value.check_loan();
  if (edge.node->kind != Node::Kind::Parameter) return edge.node->value;
  const auto& parameter = static_cast<const ParameterImpl&>(*edge.node);
  if (parameter.is_plain()) return parameter.value;
  const Buffer copy(allocator<D>(), parameter.bytes(), parameter.purpose(Category::Temporary, "fetch"));
  read_dense<D>(parameter, 0, parameter.shape().elements(), copy.byte(0));
  return copy;
}
SLIMGRAD_ENTRY_FOR_DEVICES(dense_value);

}  // namespace engine

/// A view that keeps its buffer alive.
template <Arithmetic T>
struct ValueView : Region<const T> {
  Buffer buffer;
};

/// A parameter that is not plain gives a dense copy.
template <Element T, Device D>
ValueView<Computed<T>> read_view(const Edge& edge) {
  const Buffer value = dense_value<D>(edge);
  return {edge.node->region<Computed<T>>(value.data(), edge.layout), value};
}

inline namespace engine {

/// A dense copy.
template <Element T, Device D>
Buffer copy_of(const Region<const Computed<T>>& view, const Purpose& purpose) {
  Buffer buffer = make_buffer<T, D>(purpose);
  copy<Computed<T>, D>(view.shape(), view, View<T>(buffer.as<T>(), view.shape()));
  return buffer;
}
SLIMGRAD_ENTRY_FOR_ELEMENT(copy_of);

}  // namespace engine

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

inline namespace engine {

/// Copies the view's elements to the host, as Ts in row-major order.
template <Element T, Device D>
void download_view(const Region<const Computed<T>>& view, T* host) {
  Backend<D>::download(DenseView<T, D>(view).data(), host, view.size() * sizeof(T));
}
SLIMGRAD_ENTRY_FOR_ELEMENT(download_view);

/// A new leaf with a copy of the parameter's stored gradient, at the precision that it is stored in.
template <Element T, Device D>
Edge copy_of_gradient(const ParameterImpl& parameter) {
  using C = Computed<T>;
  const Type type = parameter.gradient_type();
  const Purpose purpose = parameter.purpose(Category::Activation, "grad");
  if (parameter.rows) {
    const Buffer dense = make_buffer<C, D>(purpose);
    fill<C, D>({dense.as<C>(), parameter.layout}, 0);
    add_stored_rows<D>(parameter, dense.data(), type_of<C>);
    return make_edge<Leaf>(type_of<C>, parameter.shape(), dense);
  }
  const Region<const C> stored = parameter.stored_gradient<C>();
  return make_edge<Leaf>(type, parameter.shape(),
                         type == type_of<T> ? copy_of<T, D>(stored, purpose) : copy_of<C, D>(stored, purpose));
}

/// A new leaf with a copy of the host's row-major values.
template <Element T, Device D>
Edge upload_leaf(const T* host, const Shape& shape) {
  Buffer buffer = make_buffer<T, D>({Category::Input, "from", shape});
  Backend<D>::upload(host, buffer.data(), buffer.bytes());
  return make_edge<Leaf>(type_of<T>, shape, std::move(buffer));
}
SLIMGRAD_ENTRY_FOR_ELEMENT(upload_leaf);

/// A new leaf on device `To` with the value of `edge`, which is on `From`.
template <Element T, Device From, Device To>
Edge copy_to_device(const Edge& edge) {
  const auto view = read_view<T, From>(edge);
  const Purpose purpose{Category::Input, "to", view.shape()};
  if constexpr (std::same_as<From, To>) {
    return make_edge<Leaf>(type_of<T>, view.shape(), copy_of<T, To>(view, purpose));
  } else {
    const DenseView<T, From> dense(view);
    return make_edge<Leaf>(
        type_of<T>, view.shape(),
        copy_across(device_info<From>, dense.data(), view.size() * sizeof(T), device_info<To>, purpose));
  }
}

}  // namespace engine

}  // namespace slimgrad::detail
