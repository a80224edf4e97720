#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

template <Element T, Device D>
class Concat final : public Op {
 public:
  Concat(const Shape& shape, std::vector<Edge>&& parts, int axis)
      : Op(result_type<T>(parts), shape, {.name = "concat", .cost = cost_of_passes(shape, 2), .cheap = true},
           std::move(parts)),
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
Edge concat(std::vector<Edge> parts, Index axis) {
  if (parts.empty()) fail<ShapeError>("concat: the list is empty but needs at least one Tensor");
  const Shape first = parts.front().shape();
  const int position = checked_axis("concat", first, axis);
  Shape shape = with_length(first, position, 0);
  for (const Edge& part : parts) {
    const Shape& own = part.shape();
    if (own.rank() != first.rank() || with_length(own, position, first[position]) != first) {
      fail<ShapeError>("concat: Tensor ", &part - parts.data(), " has shape ", own, " but the first has ", first,
                       "; they may differ only along axis ", axis);
    }
    shape[position] += own[position];
    checked_elements("concat", shape);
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
  return detail::Access::make<Tensor<T, D>>(detail::concat<detail::Computed<T>, D>(std::move(parts), axis));
}

template <Element T, Device D>
Tensor<T, D> concat(std::initializer_list<Tensor<T, D>> tensors, Index axis) {
  return concat(std::vector(tensors), axis);
}

}  // namespace slimgrad
