#pragma once

#include <concepts>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "slimgrad/ops/views.hpp"
#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

template <Element T, Device D>
class Concat final : public Op {
 public:
  Concat(const Shape& shape, std::vector<Edge>&& parts, int axis)
      : Op(result_type<T>(parts), shape,
           {.name = "concat", .cost = cost_of_passes(shape, 2), .cheap = true, .form = Form::Concat}, std::move(parts)),
        axis_(axis) {}

  void forward(const Call& call) const override {
    for_each_part(call, call.output<T>(),
                  [&](int i, const Region<T>& part) { copy<T, D>(part.shape(), call.input<T>(i), part); });
  }

  [[nodiscard]] Needs needs(int /*input*/) const override { return {.differentiable = Real<T>}; }

  void backward(const Call& call) const override {
    for_each_part(call, call.output_gradient<T>(), [&](int i, const Region<const T>& part) {
      copy<T, D>(part.shape(), part, call.input_gradient<T>(i));
    });
  }

  [[nodiscard]] int axis() const { return axis_; }

 private:
  template <class U, std::invocable<int, Region<U>> Visit>
  void for_each_part(const Call& call, const Region<U>& whole, Visit visit) const {
    Index begin = 0;
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      const Index end = begin + call.inputs[i].layout->shape[axis_];
      visit(i, sliced(whole, axis_, begin, end));
      begin = end;
    }
  }

  int axis_;
};

inline namespace engine {

template <Arithmetic T, Device D>
Edge concat(std::string_view op, std::vector<Edge> parts, Index axis) {
  if (parts.empty()) fail<ShapeError>(op, ": the list is empty but needs at least one Tensor");
  const Shape first = parts.front().shape();
  const int position = checked_axis(op, first, axis);
  Shape shape = with_length(first, position, 0);
  for (const Edge& part : parts) {
    const Shape& own = part.shape();
    if (own.rank() != first.rank() || with_length(own, position, first[position]) != first) {
      fail<ShapeError>("concat: Tensor ", &part - parts.data(), " has shape ", own, " but the first has ", first,
                       "; they may differ only along axis ", axis);
    }
    shape[position] += own[position];
    checked_elements(op, shape);
  }
  return make_edge<Concat<T, D>>(shape, std::move(parts), position);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(concat);

}  // namespace engine

}  // namespace detail

/// Joins Tensors whose shapes differ only along `axis`.
/// tensors: [..., n1, ...], [..., n2, ...] -> [..., n1 + n2, ...]
template <Element T, Device D>
Tensor<T, D> concat(const std::vector<Tensor<T, D>>& tensors, Index axis) {
  std::vector<detail::Edge> parts;
  parts.reserve(tensors.size());
  for (const Tensor<T, D>& tensor : tensors) parts.push_back(detail::edge_of(tensor));
  return detail::as_tensor<T, D>(detail::concat<detail::Computed<T>, D>("concat", std::move(parts), axis));
}

/// Joins Tensors of one shape along a new axis, which is `axis` of the result.
/// tensors: n of [a, b] -> [n, a, b], [a, n, b] or [a, b, n]
template <Element T, Device D>
Tensor<T, D> stack(const std::vector<Tensor<T, D>>& tensors, Index axis) {
  std::vector<detail::Edge> parts;
  parts.reserve(tensors.size());
  for (const Tensor<T, D>& tensor : tensors) {
    if (tensor.shape() != tensors[0].shape())
      detail::fail<ShapeError>("stack: Tensor ", parts.size(), " has shape ", tensor.shape(), " but the first has ",
                               tensors[0].shape(), "; all must have one shape");
    const detail::Edge& edge = detail::edge_of(tensor);
    parts.push_back(
        edge.viewed(detail::with_new_axis(edge.layout, detail::checked_new_axis("stack", edge.shape(), axis))));
  }
  return detail::as_tensor<T, D>(detail::concat<detail::Computed<T>, D>("stack", std::move(parts), axis));
}

// `concat({a, b}, axis)` and `stack({a, b}, axis)` take any mix of Tensors, Parameters and expressions. No type can be
// deduced from such a list, so each element type and device has its own overloads.
// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be in parentheses
#define SLIMGRAD_JOIN_BRACES(name, Scalar, Place)                                                    \
  template <std::same_as<Scalar> T = Scalar, std::same_as<Place> D = Place>                          \
  Tensor<T, D> name(std::initializer_list<std::type_identity_t<Tensor<T, D>>> tensors, Index axis) { \
    return name(std::vector<Tensor<T, D>>(tensors), axis);                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define SLIMGRAD_JOINS_OF(Scalar)            \
  SLIMGRAD_JOIN_BRACES(concat, Scalar, Cpu)  \
  SLIMGRAD_JOIN_BRACES(concat, Scalar, Cuda) \
  SLIMGRAD_JOIN_BRACES(stack, Scalar, Cpu)   \
  SLIMGRAD_JOIN_BRACES(stack, Scalar, Cuda)
SLIMGRAD_JOINS_OF(float)
SLIMGRAD_JOINS_OF(double)
SLIMGRAD_JOINS_OF(bfloat16)
SLIMGRAD_JOINS_OF(std::int64_t)
#undef SLIMGRAD_JOINS_OF
#undef SLIMGRAD_JOIN_BRACES

/// Adds `before` and `after` positions of `value` at the ends of `axis`. A negative count removes positions.
/// x: [..., n, ...] -> [..., before + n + after, ...]
template <TensorLike X>
detail::TensorFor<X> pad(const X& x, Index axis, Index before, Index after, detail::ScalarOf<X> value = 0) {
  const Index length = x.shape()[detail::checked_axis("pad", x.shape(), axis)];
  if (std::min(before, after) < -length || std::min<Index>(before, 0) + std::min<Index>(after, 0) < -length)
    detail::fail<ShapeError>("pad: ", before, " before and ", after, " after remove more than the ", length,
                             " positions of axis ", axis, " of shape ", x.shape());
  detail::TensorFor<X> kept = slice(x, axis, std::max<Index>(-before, 0), length + std::min<Index>(after, 0));
  if (before <= 0 && after <= 0) return kept;
  const auto filler = [&](Index count) {
    const Shape shape = detail::with_length(x.shape(), axis, std::max<Index>(count, 0));
    detail::checked_elements("pad", shape);
    return detail::constant_view<detail::ScalarOf<X>, detail::DeviceOf<X>>(shape, value);
  };
  return detail::tensor_like<X>(detail::concat<detail::ComputedOf<X>, detail::DeviceOf<X>>(
      "pad", {filler(before), detail::edge_of(kept), filler(after)}, axis));
}

}  // namespace slimgrad
