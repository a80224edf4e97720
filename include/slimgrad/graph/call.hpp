#pragma once

#include <cstdint>
#include <span>

#include "slimgrad/device/operands.hpp"

namespace slimgrad::detail {

class Checks;

/// The two ways in which an op can run on a slab of columns.
enum class Cut : std::uint8_t {
  Result,  // It makes those columns of its result.
  Terms,   // It takes those columns of its first input, and stores or adds their part of the whole result.
};

/// One operand of a running op.
struct Operand {
  const Layout* layout = nullptr;
  void* value = nullptr;     // Null in backward, unless the op declared that it reads it.
  void* gradient = nullptr;  // Null unless this call is to produce it.
  Write write = Write::Store;
  const Layout* gradient_layout = nullptr;  // If it is not the value's.

  template <Element T>
  [[nodiscard]] View<T> gradient_view() const {
    return {static_cast<T*>(gradient), gradient_layout ? *gradient_layout : *layout};
  }
};

/// All that an op's kernels are given. Ops take their sizes from here, and know nothing of buffers or policies.
struct Call {
  std::span<const Operand> inputs;
  Operand result;
  void* scratch = nullptr;
  Index first_column = 0;  // Where the slab starts, if the views are of one.
  Cut cut = Cut::Result;
  Checks* checks = nullptr;  // Null if these operands have been checked already.

  template <Element T>
  [[nodiscard]] View<const T> input(int i) const {
    return {static_cast<const T*>(inputs[i].value), *inputs[i].layout};
  }

  /// A constant stands in for an input that is absent or was not kept.
  template <Element T>
  [[nodiscard]] Source<T> input_or(int i, T otherwise) const {
    return i < std::ssize(inputs) && inputs[i].value ? Source<T>(input<T>(i)) : Source<T>(otherwise);
  }

  template <Element T>
  [[nodiscard]] View<T> output() const {
    return {static_cast<T*>(result.value), *result.layout};
  }

  template <Element T>
  [[nodiscard]] View<const T> output_gradient() const {
    return result.gradient_view<T>();
  }

  template <Element T>
  [[nodiscard]] Target<T> input_gradient(int i) const {
    if (i >= std::ssize(inputs) || inputs[i].gradient == nullptr) return {};
    return {inputs[i].gradient_view<T>(), inputs[i].write};
  }

  /// The `index`th of the scratch's consecutive pieces of this shape.
  template <Element T>
  [[nodiscard]] View<T> scratch_piece(Index index, const Shape& shape) const {
    return {static_cast<T*>(scratch) + index * shape.elements(), shape};
  }
};

}  // namespace slimgrad::detail
