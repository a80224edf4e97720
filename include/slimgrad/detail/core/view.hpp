#pragma once

#include <concepts>
#include <type_traits>

#include "slimgrad/detail/core/address.hpp"
#include "slimgrad/detail/core/layout.hpp"

namespace slimgrad {

/// A pointer, a shape and strides: what kernels work on. It owns nothing. One that an op or a rule is given is valid
/// during that call.
template <class T, class Pointer = T*>
  requires Element<std::remove_const_t<T>>
class View {
 public:
  View() = default;
  View(Pointer data, const Shape& shape) : data_(data), layout_(shape) {}

  View(Pointer base, const detail::Layout& layout) : data_(base ? base + layout.offset : base), layout_(layout) {
    layout_.offset = 0;
  }

  template <class U, std::convertible_to<Pointer> Other>
  View(const View<U, Other>& other) : data_(other.data()), layout_(other.layout()) {}

  /// False for a null view, such as that of a gradient that is not needed.
  explicit operator bool() const { return static_cast<bool>(data_); }

  [[nodiscard]] Pointer data() const { return data_; }
  [[nodiscard]] const Shape& shape() const { return layout_.shape; }
  [[nodiscard]] Index size() const { return layout_.shape.elements(); }
  [[nodiscard]] Index stride(int axis) const { return layout_.strides[axis < 0 ? axis + shape().rank() : axis]; }
  [[nodiscard]] const detail::Layout& layout() const { return layout_; }

  /// Takes one index for each axis. The memory must be readable by the host.
  template <std::integral... Indices>
  T& operator()(Indices... indices) const {
    Index offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset += static_cast<Index>(indices) * layout_.strides[axis++]), ...);
    return data_[offset];
  }

 private:
  Pointer data_{};
  detail::Layout layout_;
};

namespace detail {

/// A view whose elements are computed as T, however they are stored.
template <class T>
using Region = View<T, Address<T>>;

/// A typed view of a region, whose elements must be stored as S.
template <Element S, class T>
auto stored_as(const Region<T>& region) {
  return View<typename Address<T>::template Like<S>>(region.data().template as<S>(), region.layout());
}

template <class T, class Pointer>
View<T, Pointer> sliced(const View<T, Pointer>& view, int axis, Index begin, Index end) {
  return {view.data(), view.layout().sliced(axis, begin, end)};
}

/// Swaps the last two axes.
template <class T, class Pointer>
View<T, Pointer> transposed(const View<T, Pointer>& view) {
  const int rank = view.shape().rank();
  return {view.data(), view.layout().transposed(rank - 2, rank - 1)};
}

}  // namespace detail
}  // namespace slimgrad
