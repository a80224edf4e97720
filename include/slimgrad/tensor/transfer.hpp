#pragma once

#include <type_traits>

#include "slimgrad/detail/exec/transfer.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {

/// Moves a module into one with the same fields, on another device or of another real type: values, gradients,
/// optimizer state, ties, frozen flags, running statistics and training modes. It frees `from` as it goes, and leaves
/// it empty.
template <Module From, Module To>
  requires(!std::is_const_v<std::remove_reference_t<From>> && !std::is_const_v<To>)
void transfer(From&& from, To& to) {
  detail::transfer_fields(detail::view_of(from), detail::view_of(to));
}

}  // namespace slimgrad
