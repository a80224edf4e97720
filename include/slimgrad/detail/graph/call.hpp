#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/core/formats.hpp"

namespace slimgrad::detail {

class Checks;

/// The ways in which an op can run on a slab of columns.
enum class Cut : std::uint8_t {
  Result,  // It computes those columns of its result.
  Terms,   // It reads those columns of its first input, and assigns or adds their partial sum to the result.
  Groups,  // It works on the rows that belong to one group, such as an expert, and reads that slab of its weight.
};

/// One operand of a running op.
struct Operand {
  Type type = Type::Float;
  const Layout* layout = nullptr;
  void* value = nullptr;     // Null in backward, unless the op declared that it reads it.
  void* gradient = nullptr;  // Null unless this call is to produce it.
  Write write = Write::Assign;
  const Layout* gradient_layout = nullptr;      // Null if the gradient has the value's layout.
  Type gradient_type = type;                    // Upcast while slabs accumulate into it.
  std::optional<Format> format = std::nullopt;  // That of `value`, only for an input in `Traits::weights` on the CPU.

  template <Arithmetic T>
  [[gnu::noinline]] [[nodiscard]] Region<T> value_view() const {
    return {{value, type}, *layout};
  }

  template <Arithmetic T>
  [[gnu::noinline]] [[nodiscard]] Region<T> gradient_view() const {
    return {{gradient, gradient_type}, gradient_layout ? *gradient_layout : *layout};
  }
};

/// All that an op's kernels are given. Ops take their sizes from here, and know nothing of buffers or policies.
struct Call {
  std::span<const Operand> inputs;
  Operand result;
  void* scratch = nullptr;
  Index first_column = 0;  // Where the slab starts, if the op runs on a slab.
  Cut cut = Cut::Result;
  Checks* checks = nullptr;               // Null if these operands have been checked already.
  std::span<const Index> group_starts{};  // With Cut::Groups, what `Op::sort_into_groups` gave.

  template <Arithmetic T>
  [[nodiscard]] Region<const T> input(int i) const {
    return inputs[i].value_view<T>();
  }

  /// Empty if the op was not given that input, as with a bias.
  template <Arithmetic T>
  [[nodiscard]] Region<const T> optional_input(std::size_t i) const {
    return i < inputs.size() ? inputs[i].value_view<T>() : Region<const T>();
  }

  [[nodiscard]] View<const std::int64_t> ids(int i) const { return stored_as<std::int64_t>(input<std::int64_t>(i)); }

  /// Input `i`, or the constant `otherwise` if that input is absent or was not saved.
  template <Arithmetic T>
  [[gnu::noinline]] [[nodiscard]] Source<T> input_or(int i, T otherwise) const {
    return i < std::ssize(inputs) && inputs[i].value ? Source<T>(input<T>(i)) : Source<T>(otherwise);
  }

  template <Arithmetic T>
  [[nodiscard]] Region<T> output() const {
    return result.value_view<T>();
  }

  template <Arithmetic T>
  [[nodiscard]] Region<const T> output_gradient() const {
    return result.gradient_view<T>();
  }

  template <Arithmetic T>
  [[nodiscard]] Target<T> input_gradient(int i) const {
    if (i >= std::ssize(inputs) || inputs[i].gradient == nullptr) return {};
    return {inputs[i].gradient_view<T>(), inputs[i].write};
  }

  /// The `index`th of the scratch's consecutive pieces of this shape.
  template <Arithmetic T>
  [[gnu::noinline]] [[nodiscard]] Region<T> scratch_piece(Index index, const Shape& shape) const {
    return {static_cast<T*>(scratch) + index * shape.elements(), shape};
  }
};

}  // namespace slimgrad::detail
