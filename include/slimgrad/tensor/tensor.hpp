#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/borrowed.hpp"
#include "slimgrad/detail/graph/initializers.hpp"
#include "slimgrad/tensor/tensor_like.hpp"

namespace slimgrad {
namespace detail {

template <class Values>
concept NumberRange = requires(const Values& values) {
  std::size(values);
  requires Number<std::remove_cvref_t<decltype(*std::data(values))>>;
};

template <Element T>
class OwningView : public View<const T> {
 public:
  OwningView(const View<const T>& view, Buffer buffer) : View<const T>(view), buffer_(std::move(buffer)) {}

 private:
  Buffer buffer_;
};

template <Element T>
using Bound = std::conditional_t<Real<T>, double, Index>;

}  // namespace detail

/// An immutable array, evaluated lazily: until its value is needed it holds only the recipe, the graph that computes
/// it. Copies are cheap and refer to the same value.
template <Element T = float, Device D = Cpu>
class Tensor : public detail::Readable<Tensor<T, D>, T, D> {
 public:
  /// Holds nothing until it is assigned to.
  Tensor() = default;

  template <detail::TensorOf<T, D> X>
  Tensor(const X& x) : Tensor(detail::Access{}, detail::edge_of(x)) {}

  /// Copies row-major values from a vector, span or array, converting them to T.
  template <detail::NumberRange Values>
  static Tensor from(const Values& values, const Shape& shape) {
    const Index count = detail::checked_elements("Tensor::from", shape);
    if (std::ssize(values) != count) {
      detail::fail<ShapeError>("Tensor::from: there are ", std::size(values), " values but shape ", shape, " has ",
                               count, " elements");
    }

    if constexpr (std::same_as<std::remove_cvref_t<decltype(*std::data(values))>, T>) {
      return {detail::Access{}, detail::upload_leaf<T, D>(std::data(values), shape)};
    } else {
      std::vector<T> converted;
      converted.reserve(count);
      for (const auto value : values) converted.push_back(detail::converted<T>(value));
      return {detail::Access{}, detail::upload_leaf<T, D>(converted.data(), shape)};
    }
  }

  static Tensor from(std::initializer_list<T> values, const Shape& shape) {
    return from(std::span(values.begin(), values.size()), shape);
  }

  /// Reads the elements where they are, in row-major order or at `strides`, which count elements. The memory must stay
  /// alive and unchanged for as long as this Tensor, or one built from it, is used. `owner` is released when the last
  /// of those is destroyed.
  static Tensor borrow(const T* data, const Shape& shape, const std::optional<Shape>& strides = std::nullopt,
                       std::shared_ptr<const void> owner = nullptr) {
    const bool is_watched = SLIMGRAD_ADDRESS_SANITIZER || detail::anomaly_mode() != nullptr;
    return {detail::Access{},
            detail::borrowed_leaf<D>(data, detail::type_of<T>, shape, strides, std::move(owner), is_watched)};
  }

  template <std::convertible_to<std::shared_ptr<const void>> Owner>
  static Tensor borrow(const T* data, const Shape& shape, Owner owner) {
    return borrow(data, shape, std::nullopt, std::move(owner));
  }

  /// `begin`, `begin + step` and so on, up to but not including `end`.
  static Tensor arange(detail::Bound<T> begin, detail::Bound<T> end, detail::Bound<T> step = 1) {
    const double count = std::ceil((static_cast<double>(end) - static_cast<double>(begin)) / static_cast<double>(step));
    if (step == 0 || !(count >= 0 && count <= static_cast<double>(detail::max_elements))) {
      detail::fail<ValueError>("arange: steps of ", step, " do not lead from ", begin, " to ", end,
                               ", or would give more than ", detail::max_elements, " elements");
    }
    const Shape shape(static_cast<Index>(count));
    detail::allocator<D>().require_room("arange", shape[0] * sizeof(T));
    std::vector<T> values(shape[0]);
    for (Index i = 0; i < shape[0]; ++i)
      values[i] = detail::converted<T>(begin + static_cast<detail::Bound<T>>(i) * step);
    return from(values, shape);
  }

  static Tensor arange(detail::Bound<T> end) { return arange(0, end); }

  // These five are lazy initializers: they take no memory until they are first used.
  static Tensor zeros(const Shape& shape) { return filled("zeros", shape, detail::constant_initializer<T, D>(0)); }
  static Tensor ones(const Shape& shape) { return filled("ones", shape, detail::constant_initializer<T, D>(1)); }
  static Tensor full(const Shape& shape, T value) {
    return filled("full", shape, detail::constant_initializer<T, D>(value));
  }

  /// Random numbers, uniform in [0, 1).
  static Tensor rand(const Shape& shape)
    requires Real<T>
  {
    return filled("rand", shape, detail::uniform_initializer<T, D>(0, 1));
  }

  /// Random numbers from the standard normal distribution.
  static Tensor randn(const Shape& shape)
    requires Real<T>
  {
    return filled("randn", shape, detail::normal_initializer<T, D>());
  }

  [[nodiscard]] const Shape& shape() const { return edge().shape(); }

  /// Computes the Tensor, and gives a View<const T> of its elements where they are, in the device's memory. The result
  /// keeps them alive, and a plain View that is copied from it does not.
  [[nodiscard]] detail::OwningView<T> view() const {
    const auto values = detail::read_view<T, D>(edge());
    if (values.data().type == detail::type_of<T>) return {detail::stored_as<T>(values), values.buffer};
    // A reduction of bfloat16 holds floats.
    const detail::Buffer rounded = detail::copy_of<T, D>(values, {Category::Activation, "view", shape()});
    return {{rounded.as<T>(), shape()}, rounded};
  }

 private:
  friend detail::Access;

  [[gnu::noinline]] Tensor(detail::Access /*key*/, detail::Edge edge)
      : edge_(edge.node->kind == detail::Node::Kind::Parameter ? detail::alias_of<detail::Computed<T>, D>(edge, true)
                                                               : std::move(edge)) {}

  [[gnu::noinline]] static Tensor filled(std::string_view op, const Shape& shape,
                                         const detail::LazyInitializer& initializer) {
    detail::checked_elements(op, shape);
    return {detail::Access{}, detail::make_edge<detail::Leaf>(detail::type_of<T>, shape, initializer)};
  }

  [[nodiscard]] const detail::Edge& edge() const {
    if (!edge_.get().node) detail::fail<ValueError>("Tensor: it is empty or was moved from; assign to it first");
    return edge_.get();
  }

  detail::HeldEdge edge_;
};

template <TensorLike X>
Tensor(const X&) -> Tensor<detail::ScalarOf<X>, detail::DeviceOf<X>>;

namespace detail {

template <TensorLike X>
using TensorFor = Tensor<ScalarOf<X>, DeviceOf<X>>;

template <TensorLike Like>
TensorFor<Like> tensor_like(Edge edge) {
  return Access::make<TensorFor<Like>>(std::move(edge));
}

template <TensorLike X>
consteval void require_tensor() {
  static_assert(
      std::derived_from<X, TensorFor<X>> || requires(const X& x) { Access::impl(x); },
      "slimgrad: an expression cannot hold a value; name it first, as in sg::Tensor t = a + b");
}

}  // namespace detail

/// Evaluates several Tensors in one pass, so that their common intermediates are computed once.
template <TensorLike First, TensorLike... Rest>
void compute(const First& first, const Rest&... rest) {
  detail::require_same_device<First, Rest...>();
  detail::require_tensor<First>();
  (detail::require_tensor<Rest>(), ...);
  detail::read<detail::DeviceOf<First>>(std::array{detail::edge_of(first), detail::edge_of(rest)...});
}

/// Evaluates a vector of Tensors in one pass.
template <Element T, Device D>
void compute(const std::vector<Tensor<T, D>>& tensors) {
  std::vector<detail::Edge> roots;
  roots.reserve(tensors.size());
  for (const auto& tensor : tensors) roots.push_back(detail::edge_of(tensor));
  detail::read<D>(roots);
}

/// Copies the value of `x` to device `To`. The result is a new leaf, so no gradient flows back to `x`.
template <Device To, TensorLike X>
Tensor<detail::ScalarOf<X>, To> to(const X& x) {
  using T = detail::ScalarOf<X>;
  return detail::Access::make<Tensor<T, To>>(detail::copy_to_device<T, detail::DeviceOf<X>, To>(detail::edge_of(x)));
}

}  // namespace slimgrad
