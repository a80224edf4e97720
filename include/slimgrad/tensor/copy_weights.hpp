#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include "slimgrad/tensor/module.hpp"

namespace slimgrad {
namespace detail {

struct Blend {
  double fraction;

  template <Lane V>
  SLIMGRAD_FN V operator()(V from, V to) const {
    return fma(V(fraction), from - to, to);
  }
};

inline void check_same_fields(const std::vector<NamedParameter>& from, const std::vector<NamedParameter>& to) {
  for (std::size_t i = 0; i < std::max(from.size(), to.size()); ++i) {
    if (i >= from.size() || i >= to.size()) {
      fail<ShapeError>("copy_weights: only the ", i < from.size() ? "source" : "target", " has the field '",
                       (i < from.size() ? from : to)[i].first, "'; both must have the same fields");
    }
    const Slot& source = slot_of(from[i].second);
    const Slot& target = slot_of(to[i].second);
    if (from[i].first != to[i].first || source.shape() != target.shape() || source.type != target.type) {
      fail<ShapeError>("copy_weights: the source has '", from[i].first, "' as ", name_of(source.type), source.shape(),
                       " where the target has '", to[i].first, "' as ", name_of(target.type), target.shape(),
                       "; both must have the same fields");
    }
  }
}

template <Element T, Device D>
void blend_into(Slot& source, Slot& target, double fraction) {
  const View<const T> from(source.value.as<T>(), source.layout);
  const View<T> to = target.edit<T>();
  if constexpr (Real<T>) {
    if (fraction < 1) return map<T, D>(Blend{fraction}, to.shape(), {from, to}, {to});
  }
  copy<T, D>(to.shape(), from, to);
}

}  // namespace detail

/// Moves each weight and statistic of `to` that `fraction` of the way to the one in `from`: a copy at 1, a moving
/// average below it. Gradients and optimizer state stay as they are.
template <Module From, Module To>
void copy_weights(const From& from, To& to, double fraction = 1) {
  detail::require_fraction("copy_weights", "the fraction", fraction);
  const std::vector<NamedParameter> sources = detail::all_fields(from);
  const std::vector<NamedParameter> targets = detail::all_fields(to);
  detail::check_same_fields(sources, targets);

  std::unordered_map<detail::Slot*, detail::Slot*> source_of;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    detail::Slot& source = detail::slot_of(sources[i].second);
    detail::Slot& target = detail::slot_of(targets[i].second);
    if (source_of.emplace(&target, &source).first->second != &source) {
      detail::fail<ShapeError>("copy_weights: '", targets[i].first, "' is tied in the target but not in the source");
    }
    source.materialize();
    target.materialize();
  }
  for (const NamedParameter& field : targets) {
    const auto pair = source_of.extract(&detail::slot_of(field.second));
    if (pair.empty() || pair.key() == pair.mapped()) continue;
    if (pair.key()->type == detail::Type::Int64) {
      detail::blend_into<std::int64_t, Cpu>(*pair.mapped(), *pair.key(), fraction);
      continue;
    }
    detail::with_real(pair.key()->type,
                      [&]<Real T>(T) { detail::blend_into<T, Cpu>(*pair.mapped(), *pair.key(), fraction); });
  }
}

}  // namespace slimgrad
