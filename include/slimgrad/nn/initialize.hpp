#pragma once

#include <cmath>
#include <string_view>

#include "slimgrad/tensor/module.hpp"

namespace slimgrad::detail {

/// Returns `shape`, if a layer can have it.
inline Shape layer_shape(std::string_view layer, const Shape& shape) {
  if (checked_elements(layer, shape) == 0) fail<ShapeError>(layer, ": the sizes ", shape, " must all be at least 1");
  return shape;
}

inline void check_groups(std::string_view layer, Index inputs, Index outputs, Index groups) {
  if (groups > 0 && inputs % groups == 0 && outputs % groups == 0) return;
  fail<ShapeError>(layer, ": there are ", groups, " groups, but they must divide both the ", inputs, " inputs and the ",
                   outputs, " outputs");
}

/// PyTorch's default initializer for a layer with `fan_in` inputs to each output.
template <Real T, Device D>
Tensor<T, D> fan_in_uniform(const Shape& shape, Index fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return Access::make<Tensor<T, D>>(make_edge<Leaf>(type_of<T>, shape, uniform_initializer<T, D>(-bound, bound)));
}

/// A running statistic (a buffer, in PyTorch): a Parameter that is never trainable and that `parameters` leaves out.
template <Real T, Device D>
Parameter<T, D> statistic(const Tensor<T, D>& start) {
  Parameter<T, D> parameter(start);
  Access::impl(parameter)->make_statistic();
  return parameter;
}

}  // namespace slimgrad::detail
