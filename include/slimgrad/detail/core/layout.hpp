#pragma once

#include <array>
#include <optional>
#include <utility>

#include "slimgrad/detail/core/shape.hpp"

namespace slimgrad::detail {

using Strides = std::array<Index, max_rank>;

/// Where a tensor's elements lie in a buffer. No two elements overlap.
struct Layout {
  Shape shape;
  Strides strides{};
  Index offset = 0;

  Layout() = default;

  /// Row-major, without gaps.
  [[gnu::noinline]] explicit Layout(const Shape& dense) : shape(dense) {
    Index stride = 1;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      strides[axis] = stride;
      stride *= shape.begin()[axis];
    }
  }

  friend bool operator==(const Layout&, const Layout&) = default;

  [[gnu::noinline]] [[nodiscard]] bool is_dense() const {
    Index stride = 1;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      const Index length = shape.begin()[axis];
      if (length != 1 && strides[axis] != stride) return false;
      stride *= length;
    }
    return true;
  }

  /// The stride along `axis` of a shape of `rank` axes that this one broadcasts to.
  [[nodiscard]] Index broadcast_stride(int axis, int rank) const {
    const int own = axis - (rank - shape.rank());
    return own < 0 || shape.begin()[own] == 1 ? 0 : strides[own];
  }

  [[gnu::noinline]] [[nodiscard]] Layout sliced(int axis, Index begin, Index end) const {
    Layout part = *this;
    part.shape[axis] = end - begin;
    if (part.shape.elements() > 0) part.offset += begin * strides[axis];
    return part;
  }

  [[nodiscard]] Layout transposed(int a, int b) const {
    Layout swapped = *this;
    std::swap(swapped.shape[a], swapped.shape[b]);
    std::swap(swapped.strides[a], swapped.strides[b]);
    return swapped;
  }

  /// The same elements in the same order under another shape, if strides can express that.
  [[gnu::noinline]] [[nodiscard]] std::optional<Layout> reshaped(const Shape& wanted) const {
    Layout result(wanted);
    result.offset = offset;
    if (is_dense() || shape.elements() == 0) return result;
    // `run` elements at an even `stride` are left over from the old axes taken so far.
    Index run = 1;
    Index stride = 1;
    int old = shape.rank();
    for (int axis = wanted.rank() - 1; axis >= 0; --axis) {
      while (run % wanted[axis] != 0) {
        if (shape[--old] == 1) continue;
        if (run == 1) stride = strides[old];
        if (strides[old] != stride * run) return std::nullopt;
        run *= shape[old];
      }
      result.strides[axis] = stride;
      stride *= wanted[axis];
      run /= wanted[axis];
    }
    return result;
  }
};

/// The axes from the largest stride to the smallest.
inline std::array<int, max_rank> memory_order(const Layout& layout) {
  std::array<int, max_rank> order{};
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    int at = axis;
    for (; at > 0 && layout.strides[order[at - 1]] < layout.strides[axis]; --at) order[at] = order[at - 1];
    order[at] = axis;
  }
  return order;
}

/// The same elements, with the axes in that order.
[[gnu::noinline]] inline Layout in_memory_order(const Layout& layout) {
  Layout sorted = layout;
  const std::array<int, max_rank> order = memory_order(layout);
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    sorted.shape[axis] = layout.shape[order[axis]];
    sorted.strides[axis] = layout.strides[order[axis]];
  }
  return sorted;
}

/// The same shape and order in memory, without gaps.
[[gnu::noinline]] inline Layout compacted(const Layout& layout) {
  Layout compact(layout.shape);
  const std::array<int, max_rank> order = memory_order(layout);
  Index stride = 1;
  for (int at = layout.shape.rank() - 1; at >= 0; --at) {
    compact.strides[order[at]] = stride;
    stride *= layout.shape[order[at]];
  }
  return compact;
}

/// Whether each row of the view, along its last axis, is consecutive elements of one row of a dense buffer whose rows
/// have that length, and all start at the same column.
[[gnu::noinline]] inline bool lies_in_rows(const Layout& view, Index row_length) {
  const int last = view.shape.rank() - 1;
  if (last < 0 || view.shape.elements() == 0 || (view.strides[last] != 1 && view.shape[last] > 1)) return false;
  for (int axis = 0; axis < last; ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] % row_length != 0) return false;
  }
  return view.offset % row_length + view.shape[last] <= row_length;
}

/// For a view that `lies_in_rows` of length `from`, the same rows, whole, of a buffer whose rows have length `to`.
[[gnu::noinline]] inline Layout with_row_length(Layout view, Index from, Index to) {
  for (int axis = 0; axis + 1 < view.shape.rank(); ++axis) view.strides[axis] = view.strides[axis] / from * to;
  view.strides[view.shape.rank() - 1] = 1;
  view.offset = view.offset / from * to;
  view.shape[-1] = to;
  return view;
}

/// The same elements, with a new axis of length 1 at `position`.
[[gnu::noinline]] inline Layout with_new_axis(Layout view, int position) {
  view.shape.push_back(1);
  view.strides[view.shape.rank() - 1] = 1;
  for (int axis = view.shape.rank() - 1; axis > position; --axis) view = view.transposed(axis, axis - 1);
  return view;
}

/// A multi-dimensional index that counts through a shape in row-major order.
class Odometer {
 public:
  [[gnu::noinline]] explicit Odometer(const Shape& shape, Index start = 0) : shape_(shape) {
    for (int axis = shape.rank() - 1; axis >= 0 && start > 0; --axis) {
      position_[axis] = start % shape[axis];
      start /= shape[axis];
    }
  }

  [[gnu::noinline]] void advance() {
    for (int axis = shape_.rank() - 1; axis >= 0 && ++position_[axis] == shape_.begin()[axis]; --axis) {
      position_[axis] = 0;
    }
  }

  [[gnu::noinline]] [[nodiscard]] Index offset(const Strides& strides) const {
    Index sum = 0;
    for (int axis = 0; axis < shape_.rank(); ++axis) sum += position_[axis] * strides[axis];
    return sum;
  }

 private:
  Shape shape_;
  Strides position_{};
};

/// The elements of a buffer from a view's first to its last, gaps included. The view must not be empty.
inline Index spanned_elements(const Layout& view) {
  return Odometer(view.shape, view.shape.elements() - 1).offset(view.strides) + 1;
}

}  // namespace slimgrad::detail
