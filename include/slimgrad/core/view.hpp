#pragma once

#include <concepts>
#include <type_traits>

#include "slimgrad/core/layout.hpp"

namespace slimgrad {

/// A pointer, a shape and strides: what kernels work on. It owns nothing and is valid during one call.
template <class T>
  requires Element<std::remove_const_t<T>>
class View {
 public:
  View() = default;
  View(T* data, const Shape& shape) : data_(data), layout_(shape) {}
  View(T* base, const detail::Layout& layout) : data_(base ? base + layout.offset : nullptr), layout_(layout) {
    layout_.offset = 0;
  }

  template <class U>
    requires std::same_as<const U, T>
  View(const View<U>& other) : data_(other.data()), layout_(other.layout()) {}

  /// False for a gradient that nobody wants.
  explicit operator bool() const { return data_ != nullptr; }

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] const Shape& shape() const { return layout_.shape; }
  [[nodiscard]] Index size() const { return layout_.shape.elements(); }
  [[nodiscard]] Index stride(int axis) const { return layout_.strides[axis < 0 ? axis + shape().rank() : axis]; }
  [[nodiscard]] const detail::Layout& layout() const { return layout_; }

  /// One index for each axis. Only for memory that the host can read.
  template <std::integral... Indices>
  T& operator()(Indices... indices) const {
    Index offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset += static_cast<Index>(indices) * layout_.strides[axis++]), ...);
    return data_[offset];
  }

 private:
  T* data_ = nullptr;
  detail::Layout layout_;
};

namespace detail {

template <class T>
View<T> sliced(const View<T>& view, int axis, Index begin, Index end) {
  return {view.data(), view.layout().sliced(axis, begin, end)};
}

/// Swaps the last two axes.
template <class T>
View<T> transposed(const View<T>& view) {
  const int rank = view.shape().rank();
  return {view.data(), view.layout().transposed(rank - 2, rank - 1)};
}

}  // namespace detail
}  // namespace slimgrad
