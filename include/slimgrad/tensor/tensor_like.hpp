#pragma once

#include <concepts>
#include <ostream>
#include <span>
#include <type_traits>
#include <vector>

#include "slimgrad/detail/core/access.hpp"
#include "slimgrad/detail/exec/read.hpp"

namespace slimgrad {
namespace detail {

struct TensorBase {};

template <class X>
inline constexpr bool must_be_a_Tensor_a_Parameter_or_an_expression_of_them =  // NOLINT: compilers print this name
    std::is_base_of_v<TensorBase, std::remove_cvref_t<X>>;

}  // namespace detail

/// A Tensor, a Parameter, or an element-wise expression of them.
template <class X>
concept TensorLike = detail::must_be_a_Tensor_a_Parameter_or_an_expression_of_them<X>;

namespace detail {

template <TensorLike X>
using ScalarOf = typename std::remove_cvref_t<X>::Scalar;

template <TensorLike X>
using ComputedOf = Computed<ScalarOf<X>>;

template <TensorLike X>
using DeviceOf = typename std::remove_cvref_t<X>::DeviceType;

template <class X, class T, class D>
concept TensorOf = TensorLike<X> && std::same_as<ScalarOf<X>, T> && std::same_as<DeviceOf<X>, D>;

template <TensorLike X>
decltype(auto) edge_of(const X& x) {
  return Access::edge(x);
}

template <TensorLike First, TensorLike... Rest>
consteval void require_same_device() {
  static_assert((std::same_as<DeviceOf<First>, DeviceOf<Rest>> && ...),
                "slimgrad: the operands are on different devices; move one with sg::to<D>(x)");
}

template <TensorLike First, TensorLike... Rest>
consteval void require_alike() {
  static_assert((std::same_as<ScalarOf<First>, ScalarOf<Rest>> && ...),
                "slimgrad: the operands have different element types; convert one with sg::cast<T>(x)");
  require_same_device<First, Rest...>();
}

template <TensorLike First, TensorLike... Rest>
consteval void require_real() {
  static_assert(Real<ScalarOf<First>>,
                "slimgrad: this needs a tensor of float, double or bfloat16; convert with sg::cast<float>(x)");
  (require_alike<First, Rest>(), ...);  // Pair by pair, so that one mistake gives one message.
}

template <TensorLike X, TensorLike Labels>
consteval void require_ids() {
  static_assert(std::same_as<ScalarOf<Labels>, std::int64_t>, "slimgrad: labels and ids must be Tensor<std::int64_t>");
  require_same_device<X, Labels>();
}

/// Prints nested rows. For a large tensor, it leaves out the middle of each long axis.
template <Element T>
void print_values(std::ostream& out, const T* values, const Layout& layout, int axis = 0) {
  if (axis == layout.shape.rank()) {
    out << *values;
    return;
  }
  constexpr Index ends = 3;
  const Index length = layout.shape[axis];
  out << '[';
  for (Index i = 0; i < length; ++i) {
    out << (i > 0 ? ", " : "");
    if (i == ends && length > 2 * ends && layout.shape.elements() > 1000) {
      out << "..., ";
      i = length - ends;
    }
    print_values(out, values + i * layout.strides[axis], layout, axis + 1);
  }
  out << ']';
}

/// The base of every TensorLike, with the members that read values. A read first evaluates whatever is still pending.
template <class Derived, Element T, Device D>
class Readable : public TensorBase {
 public:
  using Scalar = T;
  using DeviceType = D;

  /// The number of elements.
  [[nodiscard]] Index size() const { return self().shape().elements(); }

  /// The value of a tensor with one element. For bfloat16 it is a float, so that a loss or a sum keeps the precision
  /// that it was computed with.
  [[nodiscard]] Computed<T> item() const {
    if (size() != 1) fail<ShapeError>("item: shape ", self().shape(), " has ", size(), " elements but must have 1");
    const Edge& edge = Access::edge(self());
    Computed<T> value{};
    download_view<Computed<T>, D>(read_view<T, D>(edge), &value);
    return value;
  }

  /// The elements in row-major order, copied to the host.
  [[nodiscard]] std::vector<T> to_vector() const {
    const Edge& edge = Access::edge(self());
    const auto view = read_view<T, D>(edge);
    std::vector<T> values(view.size());
    download_view<T, D>(view, values.data());
    return values;
  }

  /// Copies the elements in row-major order into host memory of exactly that size.
  void copy_to(std::span<T> values) const {
    if (std::ssize(values) != size()) {
      fail<ShapeError>("copy_to: the span has ", values.size(), " elements but shape ", self().shape(), " has ",
                       size());
    }
    const Edge& edge = Access::edge(self());
    download_view<T, D>(read_view<T, D>(edge), values.data());
  }

  friend std::ostream& operator<<(std::ostream& out, const Derived& x) {
    print_values(out, x.to_vector().data(), Layout(x.shape()));
    return out;
  }

 private:
  friend Derived;
  Readable() = default;

  [[nodiscard]] const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace detail
}  // namespace slimgrad
