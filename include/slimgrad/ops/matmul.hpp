#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {
namespace detail {

/// The `gemm` primitive, for factors that are stored as T.
template <Real T, Device D>
void multiply(const Region<const Computed<T>>& a, const Region<const Computed<T>>& b, const Target<Computed<T>>& c,
              const Region<const Computed<T>>& bias = {}) {
  Backend<D>::template gemm<T>(stored_as<T>(a), stored_as<T>(b), c, stored_as<T>(bias));
}

inline double cost_of_product(const Shape& result, Index depth) {
  return static_cast<double>(result.elements()) * (static_cast<double>(depth) + cost_per_element);
}

template <Real T, Device D>
std::vector<Edge> exactly(std::vector<Edge> operands) {
  for (Edge& operand : operands) operand = exactly<T, D>(std::move(operand));
  return operands;
}

/// a * b + bias over the last two axes. The bias is optional.
template <Real T, Device D>
class MatrixProduct final : public Op {
 public:
  MatrixProduct(std::string_view name, const Shape& shape, Index depth, std::vector<Edge>&& operands)
      : Op(type_of<T>, shape,
           {.name = name,
            .cost = cost_of_product(shape, depth),
            .separate_gradients = true,
            .columns = shape.rank() == 2 ? Columns::Source : Columns::None,
            .folds_columns = shape.rank() == 2,
            .backward_scratch =
                std::max(summed_bytes(operands[0].shape(), shape), summed_bytes(operands[1].shape(), shape))},
           std::move(operands)) {}

  void forward(const Call& call) const override {
    const bool biased = call.inputs.size() > 2 && (call.cut == Cut::Result || call.first_column == 0);
    multiply<T, D>(call.input<C>(0), call.input<C>(1), {call.output<C>(), call.result.write},
                   biased ? call.input<C>(2) : Region<const C>());
  }

  [[nodiscard]] Needs needs(int input) const override { return {.inputs = input < 2 ? input_bit(1 - input) : 0}; }

  [[nodiscard]] int cut_axis(Cut cut, int input) const override {
    constexpr int by_result[] = {uncut, 1, 0};
    constexpr int by_terms[] = {1, 0, uncut};
    return (cut == Cut::Result ? by_result : by_terms)[input];
  }

  void merge(const Call& call) const override { copy<C, D>(shape(), call.input<C>(0), {call.output<C>(), Write::Add}); }

  void backward(const Call& call) const override {
    const Region<const C> gradient = call.output_gradient<C>();
    if (const Target<C> a = call.input_gradient<C>(0)) sum_products(call, gradient, transposed(call.input<C>(1)), a);
    if (const Target<C> b = call.input_gradient<C>(1)) sum_products(call, transposed(call.input<C>(0)), gradient, b);
    if (const Target<C> bias = call.input_gradient<C>(2)) copy<C, D>(gradient.shape(), gradient, bias);
  }

 private:
  using C = Computed<T>;

  /// The gradient of a narrow factor that broadcasts is summed over the batch in scratch.
  static std::size_t summed_bytes(const Shape& factor, const Shape& result) {
    if (std::same_as<T, C> || drop_last(factor, 2).elements() == drop_last(result, 2).elements()) return 0;
    return factor.elements() * sizeof(C);
  }

  void sum_products(const Call& call, const Region<const C>& a, const Region<const C>& b, const Target<C>& to) const {
    if (summed_bytes(to.view.shape(), shape()) == 0) return multiply<T, D>(a, b, to);
    const Region<C> sums = call.scratch_piece<C>(0, to.view.shape());
    multiply<T, D>(a, b, sums);
    copy<C, D>(sums.shape(), sums, to);
  }
};

/// `x` of any rank times a matrix, as one product over all of its rows.
template <Real T, Device D>
Edge times_matrix(std::string_view name, Edge x, Edge matrix, std::optional<Edge> bias) {
  const Shape shape = with_length(x.shape(), -1, matrix.shape()[1]);
  checked_elements(name, shape);
  std::vector<Edge> operands;
  operands.reserve(3);
  operands.push_back(as_matrix<T, D>(std::move(x)));
  operands.push_back(std::move(matrix));
  if (bias) operands.push_back(std::move(*bias));
  const Shape rows = operands[0].shape();
  return relabelled(
      make_edge<MatrixProduct<T, D>>(name, Shape(rows[0], shape[-1]), rows[1], exactly<T, D>(std::move(operands))),
      shape);
}

inline void check_bias(std::string_view op, const Shape& weight, const std::optional<Edge>& bias) {
  if (!bias || bias->shape() == Shape(weight[0])) return;
  fail<ShapeError>(op, ": the bias has shape ", bias->shape(), " but the weight (shape ", weight, ") needs ",
                   Shape(weight[0]));
}

inline void check_linear(const Shape& x, const Shape& weight, const std::optional<Edge>& bias) {
  if (weight.rank() != 2) fail<ShapeError>("linear: the weight has shape ", weight, " but must be [outputs, inputs]");
  if (features_of("linear", x) != weight[1]) {
    fail<ShapeError>("linear: the input has ", x[-1], " features (shape ", x, ") but the weight expects ", weight[1],
                     " (shape ", weight, ")");
  }
  check_bias("linear", weight, bias);
}

template <Real T, Device D>
Edge linear(Edge x, Edge weight, std::optional<Edge> bias) {
  check_linear(x.shape(), weight.shape(), bias);
  weight.layout = weight.layout.transposed(0, 1);
  return times_matrix<T, D>("linear", std::move(x), std::move(weight), std::move(bias));
}

template <Real T, Device D>
Edge matmul(Edge a, Edge b) {
  const Shape left = a.shape();
  const Shape right = b.shape();
  const Index depth = features_of("matmul", left);
  features_of("matmul", right);
  if (const Index rows = right[right.rank() > 1 ? -2 : 0]; rows != depth) {
    fail<ShapeError>("matmul: the left has ", depth, " columns (shape ", left, ") but the right has ", rows,
                     " rows (shape ", right, ")");
  }
  if (right.rank() == 1) {
    return relabelled(times_matrix<T, D>("matmul", std::move(a), reshaped<T, D>(std::move(b), {depth, 1}), {}),
                      drop_last(left));
  }
  if (right.rank() == 2) return times_matrix<T, D>("matmul", std::move(a), std::move(b), {});
  if (left.rank() == 1) a = reshaped<T, D>(std::move(a), {1, depth});
  const Shape batch = broadcast("matmul's batch axes", drop_last(left, 2), drop_last(right, 2));
  const Shape shape = appended(appended(batch, a.shape()[-2]), right[-1]);
  checked_elements("matmul", shape);
  return relabelled(
      make_edge<MatrixProduct<T, D>>("matmul", shape, depth, exactly<T, D>(edges(std::move(a), std::move(b)))),
      left.rank() == 1 ? appended(batch, right[-1]) : shape);
}

}  // namespace detail

/// NumPy's matmul: the last two axes multiply, the others broadcast, and a vector counts as a row or a column.
template <TensorLike A, TensorLike B>
detail::TensorFor<A> matmul(const A& a, const B& b) {
  detail::require_real<A, B>();
  detail::Edge left = detail::edge_of(a);
  return detail::tensor_like<A>(
      detail::matmul<detail::ScalarOf<A>, detail::DeviceOf<A>>(std::move(left), detail::edge_of(b)));
}

/// x * transpose(weight) over the last axis of x, with a weight of shape [outputs, inputs].
template <TensorLike X, TensorLike W>
detail::TensorFor<X> linear(const X& x, const W& weight) {
  detail::require_real<X, W>();
  return detail::tensor_like<X>(
      detail::linear<detail::ScalarOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), detail::edge_of(weight), {}));
}

template <TensorLike X, TensorLike W, TensorLike B>
detail::TensorFor<X> linear(const X& x, const W& weight, const B& bias) {
  detail::require_real<X, W, B>();
  return detail::tensor_like<X>(detail::linear<detail::ScalarOf<X>, detail::DeviceOf<X>>(
      detail::edge_of(x), detail::edge_of(weight), detail::edge_of(bias)));
}

}  // namespace slimgrad
