#pragma once

#include "slimgrad/detail/backend/remote.hpp"
#include "slimgrad/detail/exec/read.hpp"

namespace slimgrad::detail::inline engine {

/// Gives the parameter the value of `edge`, whose Tensor is about to be destroyed. A lazy initializer stays lazy, and a
/// buffer that nothing else holds is taken over. A Tensor's node is never a parameter, so it holds its own value.
template <Element T, Device D>
[[gnu::cold]] void assign_parameter(ParameterImpl& parameter, const Edge& edge) {
  if (edge.shape() != parameter.shape()) {
    fail<ShapeError>("assign: the value has shape ", edge.shape(), " but the parameter has ", parameter.shape());
  }
  Node& node = *edge.node;
  const bool whole = node.type == parameter.type && node.bytes() == parameter.bytes() && edge.layout.is_dense();
  if (const auto* initializer = node.is_leaf() ? &static_cast<Leaf&>(node).initializer() : nullptr;
      whole && initializer && *initializer) {
    parameter.set(**initializer);
  } else if (parameter.residence) {
    const auto values = read_view<T, D>(edge);
    const DenseView<T, D> dense(values);
    const Buffer made = parameter.residence.allocate(parameter.device, parameter.bytes(),
                                                     parameter.purpose(Category::Parameter, "assign"));
    write_back<D>(reinterpret_cast<char*>(const_cast<T*>(dense.data())), made, 0, made.bytes());
    parameter.set(made);
  } else if (const auto view = node.region<Computed<T>>(dense_value<D>(edge).data(), edge.layout);
             whole && edge.node.use_count() == 1 && !node.value.is_shared()) {
    parameter.set(std::move(node.value));
    parameter.value.repurpose(parameter.purpose(Category::Parameter, "assign"));
  } else if (parameter.value && parameter.is_plain()) {
    copy<Computed<T>, D>(parameter.shape(), view, parameter.edit<Computed<T>>());
  } else {
    parameter.set(copy_of<T, D>(view, parameter.purpose(Category::Parameter, "assign")));
  }
  ++parameter.version;
}
SLIMGRAD_ENTRY_FOR_ELEMENT(assign_parameter);

}  // namespace slimgrad::detail::inline engine
