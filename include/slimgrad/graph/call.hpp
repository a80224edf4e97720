#pragma once

#include <span>

#include "slimgrad/device/operands.hpp"

namespace slimgrad::detail {

/// One operand of a running op. Its value and its gradient have the same layout.
struct Operand {
  const Layout* layout = nullptr;
  void* value = nullptr;     // Null in backward, unless the op declared that it reads it.
  void* gradient = nullptr;  // Null unless this call is to produce it.
  Write write = Write::Store;
};

/// All that an op's kernels are given. Ops take their sizes from here, and know nothing of buffers or policies.
struct Call {
  std::span<const Operand> inputs;
  Operand result;
  void* scratch = nullptr;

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
    return {static_cast<const T*>(result.gradient), *result.layout};
  }

  template <Element T>
  [[nodiscard]] Target<T> input_gradient(int i) const {
    if (i >= std::ssize(inputs) || inputs[i].gradient == nullptr) return {};
    return {View<T>(static_cast<T*>(inputs[i].gradient), *inputs[i].layout), inputs[i].write};
  }

  /// The `index`th of the scratch's consecutive pieces of this shape.
  template <Element T>
  [[nodiscard]] View<T> scratch_piece(Index index, const Shape& shape) const {
    return {static_cast<T*>(scratch) + index * shape.elements(), shape};
  }
};

}  // namespace slimgrad::detail
