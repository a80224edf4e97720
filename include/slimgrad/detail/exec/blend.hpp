#pragma once

// Implements sg::copy_weights: copies one parameter to another, or moves it part of the way.

#include <algorithm>
#include <unordered_map>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/exec/dense_value.hpp"
#include "slimgrad/detail/graph/fields.hpp"

namespace slimgrad::detail {

struct Blend {
  double fraction;

  template <Lane V>
  SLIMGRAD_FN V operator()(V from, V to) const {
    return fma(V(fraction), from - to, to);
  }
};

template <Real T, Device D>
[[gnu::cold]] void blend_in_pieces(const ParameterImpl& source, ParameterImpl& target, double fraction) {
  const Index elements = target.shape().elements();
  const Index row = target.coding.transposed ? target.shape()[1] : 256;
  const Index piece = std::min(elements, std::max(row, StagedCopy::most_elements / row * row));
  const StagedCopy staging(allocator<Cpu>(), "copy_weights", elements);
  const Buffer local(allocator<D>(), bytes_of(target.type, piece),
                     {Category::Temporary, "copy_weights", Shape(piece), target.sequence});
  CopySource values = source_of(source);
  if (row != 256 && values.encoding->block() > 1) values = transposed(transposed(values));  // Then it has no blocks.
  if (target.is_vacant())
    target.set(
        target.residence.allocate(target.device, target.bytes(), target.purpose(Category::Parameter, "copy_weights")));
  edit_in_pieces<D>(target, piece, "copy_weights", [&](char* data, Index first, Index count) {
    for (Index done = 0; done < count; done += staging.capacity()) {
      const Index some = std::min(staging.capacity(), count - done);
      Backend<D>::upload(staging.read(values, first + done, some, target.type), local.byte(bytes_of(target.type, done)),
                         bytes_of(target.type, some));
    }
    const Region<T> from({local.data(), target.type}, Shape(count));
    const Region<T> to({data, target.type}, Shape(count));
    if (fraction == 1) return copy<T, D>(to.shape(), from, to);
    map<T, D>(Blend{fraction}, to.shape(), {from, to}, {{to, Write::Assign, target.rounding().from(first)}});
  });
  ++target.version;
}

template <Element T, Device D>
void blend_into(ParameterImpl& source, ParameterImpl& target, double fraction) {
  if constexpr (Real<T>) {
    // Nothing changes a lazy or quantised value in place, so a frozen copy can share it.
    if (fraction == 1 && !target.trainable && !target.statistic && source.device == target.device &&
        ((source.is_lazy() && !target.residence) ||
         (source.coding.format && target.residence.holds(target.device, source.value)))) {
      target.share_value(source);
      target.version += 2;
      return;
    }
    if (!source.is_plain() || !target.is_plain()) return blend_in_pieces<T, D>(source, target, fraction);
  }
  const Buffer local = source.device == target.device
                           ? source.value
                           : copy_across(source.device, source.value.data(), source.bytes(), target.device,
                                         target.purpose(Category::Temporary, "copy_weights"));
  const Region<const T> from = source.region<T>(local.data(), source.layout);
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
