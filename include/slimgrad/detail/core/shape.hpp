#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <ostream>
#include <string_view>
#include <vector>

#include "slimgrad/detail/core/attributes.hpp"
#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/core/errors.hpp"

namespace slimgrad {
namespace detail {

inline constexpr int max_rank = 8;

/// Far beyond any memory, and small enough that sums of byte counts cannot overflow.
inline constexpr Index max_elements = Index{1} << 46;

}  // namespace detail

/// The length of each axis: `{2, 3}` in any integer types, or `{}` for a scalar.
class Shape {
 public:
  Shape() = default;

  template <std::integral... Lengths>
  Shape(Lengths... lengths) : lengths_{static_cast<Index>(lengths)...}, rank_(sizeof...(Lengths)) {
    static_assert(sizeof...(Lengths) <= detail::max_rank, "slimgrad: a Shape has at most 8 axes");
  }

  template <std::integral Length>
  Shape(const std::vector<Length>& lengths) {
    for (const Length length : lengths) push_back(static_cast<Index>(length));
  }

  [[nodiscard]] int rank() const { return rank_; }

  [[nodiscard]] Index elements() const {
    // The early exit keeps compilers from vectorising this in each of the hundreds of places that call it.
    Index count = 1;
    for (const Index* length = begin(); length != end() && count != 0; ++length) count *= *length;
    return count;
  }

  /// A negative axis counts from the end.
  Index operator[](Index axis) const { return lengths_[position(axis)]; }
  Index& operator[](Index axis) { return lengths_[position(axis)]; }

  void push_back(Index length) {
    if (rank_ == detail::max_rank) {
      detail::fail<ShapeError>("Shape: ", *this, " cannot take another axis; the most is ", detail::max_rank);
    }
    lengths_[rank_++] = length;
  }

  [[nodiscard]] const Index* begin() const { return lengths_.data(); }
  [[nodiscard]] const Index* end() const { return lengths_.data() + rank_; }

  friend bool operator==(const Shape&, const Shape&) = default;

  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    out << '[';
    for (int axis = 0; axis < shape.rank_; ++axis) out << (axis > 0 ? ", " : "") << shape.lengths_[axis];
    return out << ']';
  }

 private:
  [[nodiscard]] Index position(Index axis) const {
    if (axis < -rank_ || axis >= rank_) refuse(axis);
    return axis < 0 ? axis + rank_ : axis;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void refuse(Index axis) const {
    detail::fail<ShapeError>("Shape: ", *this, " has no axis ", axis);
  }

  std::array<Index, detail::max_rank> lengths_{};
  int rank_ = 0;
};

namespace detail {

/// The number of elements. Throws if a length is negative or the shape is too large.
[[gnu::noinline]] inline Index checked_elements(std::string_view op, const Shape& shape) {
  Index count = 1;
  for (const Index length : shape) {
    if (length < 0) fail<ShapeError>(op, ": shape ", shape, " has a negative length; each must be at least 0");
    // Empty axes count as 1, so that the strides of an empty tensor cannot overflow either.
    if (SLIMGRAD_OVERFLOWS(mul, count, std::max<Index>(length, 1), &count) || count > max_elements) {
      fail<ShapeError>(op, ": shape ", shape, " is too large; a tensor has at most ", max_elements, " elements");
    }
  }
  return shape.elements();
}

/// The position of `axis`, which may count from the end.
inline int checked_axis(std::string_view op, const Shape& shape, Index axis) {
  const int rank = shape.rank();
  if (rank == 0) fail<ShapeError>(op, ": axis ", axis, " was given but the input is a scalar, which has no axes");
  if (axis < -rank || axis >= rank) {
    fail<ShapeError>(op, ": axis ", axis, " is not in shape ", shape, "; it must be from ", -rank, " to ", rank - 1);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

/// The length of the last axis.
inline Index features_of(std::string_view op, const Shape& shape) {
  if (shape.rank() == 0) fail<ShapeError>(op, ": the input is a scalar but needs at least one axis");
  return shape[-1];
}

[[gnu::noinline]] inline Shape drop_last(const Shape& shape, int count = 1) {
  Shape rest;
  for (int axis = 0; axis + count < shape.rank(); ++axis) rest.push_back(shape[axis]);
  return rest;
}

inline Shape appended(Shape shape, Index length) {
  shape.push_back(length);
  return shape;
}

inline Shape with_length(Shape shape, Index axis, Index length) {
  shape[axis] = length;
  return shape;
}

/// The shape that `a` and `b` broadcast to, by NumPy's rule.
[[gnu::noinline]] inline Shape broadcast(std::string_view op, const Shape& a, const Shape& b) {
  if (a == b) return a;
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) {
      fail<ShapeError>(op, ": shapes ", a, " and ", b, " do not broadcast; counted from the end, each pair of ",
                       "lengths must be equal or include a 1");
    }
    result[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  checked_elements(op, result);
  return result;
}

/// Throws unless `from` broadcasts to `to` and leaves that as it is.
[[gnu::noinline]] inline void require_broadcasts(std::string_view op, std::string_view what, const Shape& from,
                                                 const Shape& to) {
  bool fits = from.rank() <= to.rank();
  for (int axis = -from.rank(); fits && axis < 0; ++axis) fits = from[axis] == 1 || from[axis] == to[axis];
  if (!fits)
    fail<ShapeError>(op, ": ", what, " has shape ", from, " but must broadcast to ", to,
                     "; counted from the end, each length must be equal or 1");
}

}  // namespace detail
}  // namespace slimgrad
