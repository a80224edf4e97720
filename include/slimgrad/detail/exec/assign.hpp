#pragma once

// Gives parameters new values outside a step.

#include <unordered_map>

#include "slimgrad/detail/exec/read.hpp"
#include "slimgrad/detail/graph/fields.hpp"

namespace slimgrad::detail {

struct Blend {
  double fraction;

  template <Lane V>
  SLIMGRAD_FN V operator()(V from, V to) const {
    return fma(V(fraction), from - to, to);
  }
};

template <Element T, Device D>
void blend_into(ParameterImpl& source, ParameterImpl& target, double fraction) {
  const Buffer near = source.device == target.device
                          ? source.value
                          : copy_across(source.device, source.value.data(), source.bytes(), target.device,
                                        target.purpose(Category::Temporary, "copy_weights"));
  const Region<const T> from = source.region<T>(near.data(), source.layout);
  if (target.is_vacant())
    target.set(Buffer(target.device.allocator(), target.bytes(), target.purpose(Category::Parameter, "copy_weights")));
  const Region<T> to = target.edit<T>();
  ++target.version;  // As in `assign_parameter`, so that DataParallel does not mistake it for an update.
  if constexpr (Real<T>) {
    if (fraction < 1)
      return map<T, D>(Blend{fraction}, to.shape(), {from, to}, {{to, Write::Assign, target.rounding()}});
  }
  copy<T, D>(to.shape(), from, to);
}

inline namespace engine {

/// Gives the parameter the value of `edge`, whose Tensor is about to be destroyed. A lazy initializer stays lazy, and a
/// buffer that nothing else holds is taken over.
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
  } else if (const auto view = read_view<T, D>(edge); whole && edge.node.use_count() == 1 && !node.value.is_shared()) {
    parameter.set(std::move(node.value));
    parameter.value.repurpose(parameter.purpose(Category::Parameter, "assign"));
  } else if (parameter.value) {
    copy<Computed<T>, D>(parameter.shape(), view, parameter.edit<Computed<T>>());
  } else {
    parameter.set(copy_of<T, D>(view, parameter.purpose(Category::Parameter, "assign")));
  }
  ++parameter.version;
}
SLIMGRAD_ENTRY_FOR_ELEMENT(assign_parameter);

/// Moves `target`, which is on D, that `fraction` of the way to `source`.
template <Device D>
void blend(ParameterImpl& source, ParameterImpl& target, double fraction) {
  if (target.type == Type::Int64) return blend_into<std::int64_t, D>(source, target, fraction);
  with_computed(target.type, [&]<Real T>(T) { blend_into<T, D>(source, target, fraction); });
}
SLIMGRAD_ENTRY_FOR_DEVICES(blend);

/// Checks that the fields match, and then calls `visit(source, target)` once for each parameter that has to change.
template <OnDemand = OnDemand{}>
void pair_weights(const Fields& sources, const Fields& targets, double fraction,
                  FunctionRef<void(ParameterImpl&, ParameterImpl&)> visit) {
  check_same_fields("copy_weights", sources, targets, false);
  std::unordered_map<ParameterImpl*, ParameterImpl*> source_of;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    ParameterImpl& source = *sources[i].parameter;
    ParameterImpl& target = *targets[i].parameter;
    if (source_of.emplace(&target, &source).first->second != &source) {
      fail<ShapeError>("copy_weights: '", targets[i].name, "' is tied in the target but not in the source");
    }
    source.materialize();
    if (fraction < 1 || !target.is_vacant()) target.materialize();
  }
  for (std::size_t i = 0; i < targets.size(); ++i) blend_alpha(sources[i], targets[i], fraction);
  for (const Field& field : targets) {
    const auto pair = source_of.extract(field.parameter.get());
    if (!pair.empty() && pair.key() != pair.mapped()) visit(*pair.mapped(), *pair.key());
  }
}
SLIMGRAD_ENTRY(pair_weights<>);

}  // namespace engine

}  // namespace slimgrad::detail
