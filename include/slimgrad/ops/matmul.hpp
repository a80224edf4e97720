#pragma once

#include <cstddef>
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

/// The same, where `b` is an op's operand, or its transpose, and so may be in a Format.
template <Real T, Device D>
void multiply_by(const Region<const Computed<T>>& a, const Operand& b, bool transposes, const Target<Computed<T>>& c,
                 const Region<const Computed<T>>& bias = {}) {
  const int rank = b.layout->shape.rank();
  const Layout layout = transposes ? b.layout->transposed(rank - 2, rank - 1) : *b.layout;
  if constexpr (std::same_as<D, Cpu>) {
    if (b.format)
      return Backend<D>::template gemm<T>(stored_as<T>(a), {nullptr, layout}, c, stored_as<T>(bias),
                                          {*b.format, b.value, layout.offset});
  }
  multiply<T, D>(a, {{b.value, b.type}, layout}, c, bias);
}

/// The scratch from byte `at` on, as elements that are stored as S.
template <Real S>
Address<Computed<S>> scratch_at(const Call& call, std::size_t at) {
  return {static_cast<char*>(call.scratch) + at, type_of<S>};
}

inline double cost_of_matmul(const Shape& result, Index depth) {
  return static_cast<double>(result.elements()) * (static_cast<double>(depth) + cost_per_element);
}

template <Real T, Device D>
std::vector<Edge> cast_to_storage(std::vector<Edge> operands) {
  for (Edge& operand : operands) operand = cast_to_storage<T, D>(std::move(operand));
  return operands;
}

/// One matmul within a Matmul op, as the positions of its two factors among the inputs.
struct MatmulTerm {
  int left;
  int right;
};

/// How a Matmul's terms make its result. Forward runs the terms in order, and backward in reverse.
struct MatmulForm {
  MatmulTerm terms[2];
  int term_count;
  int bias;           // The position of the bias among the inputs, if there are that many.
  bool side_by_side;  // Each term has its own columns of the result. Otherwise they are summed.
};

/// a * b + bias.
inline constexpr MatmulForm single_matmul{{{0, 1}}, 1, 2, false};

/// x * w + u * b + bias. The small term goes first, so that rounding a bfloat16 result in between loses next to
/// nothing.
inline constexpr MatmulForm summed_matmuls{{{2, 3}, {0, 1}}, 2, 4, false};

/// The columns of x * w, followed by those of x * a.
inline constexpr MatmulForm concatenated_matmuls{{{0, 1}, {0, 2}}, 2, 3, true};

/// One or two matmuls over the last two axes. Only the form `single_matmul` may have batch axes.
template <Real T, Device D>
class Matmul final : public Op {
 public:
  Matmul(std::string_view name, const MatmulForm& form, const Shape& shape, std::vector<Edge>&& operands)
      : Op(type_of<T>, shape, describe(name, form, shape, operands), std::move(operands)), form_(form) {}

  void forward(const Call& call) const override {
    const bool biased = std::ssize(call.inputs) > form_.bias && (call.cut == Cut::Result || call.first_column == 0);
    for (int i = 0; i < form_.term_count; ++i) {
      const Write write = i == 0 || form_.side_by_side ? call.result.write : Write::Add;
      multiply_by<T, D>(call.input<C>(form_.terms[i].left), call.inputs[form_.terms[i].right], false,
                        {columns_of(call.output<C>(), i), write},
                        biased && i == 0 ? call.input<C>(form_.bias) : Region<const C>());
    }
  }

  [[nodiscard]] Needs needs(int input) const override {
    Needs partners;
    for (int i = 0; i < form_.term_count; ++i) {
      if (form_.terms[i].left == input) partners.inputs |= input_bit(form_.terms[i].right);
      if (form_.terms[i].right == input) partners.inputs |= input_bit(form_.terms[i].left);
    }
    return partners;
  }

  [[nodiscard]] int cut_axis(Cut cut, int input) const override {
    const bool by_result = cut == Cut::Result;
    if (input == form_.bias) return by_result ? 0 : uncut;
    if (input == 0 || input == form_.terms[0].left) return by_result ? uncut : 1;
    return by_result ? 1 : 0;
  }

  [[nodiscard]] Uncut uncut_gradient(Cut cut, int /*input*/) const override {
    return cut == Cut::Terms ? Uncut::Once : Uncut::Summed;
  }

  [[nodiscard]] std::optional<InputSet> row_inputs() const override {
    return input_bit(0) | input_bit(form_.terms[0].left);
  }

  void merge(const Call& call) const override { copy<C, D>(shape(), call.input<C>(0), {call.output<C>(), Write::Add}); }

  void backward(const Call& call) const override {
    for (int i = form_.term_count - 1; i >= 0; --i) {
      const auto [left, right] = form_.terms[i];
      const Region<const C> gradient = columns_of(call.output_gradient<C>(), i);
      if (Target<C> to = call.input_gradient<C>(left)) {
        if (form_.side_by_side && i + 1 < form_.term_count) to.write = Write::Add;  // The terms have one left factor.
        summed_matmul(call, gradient, call.inputs[right], true, to);
      }
      if (const Target<C> to = call.input_gradient<C>(right))
        summed_matmul(call, transposed(call.input<C>(left)),
                      {gradient.data().type, &gradient.layout(), const_cast<void*>(gradient.data().raw)}, false, to);
    }
    const Region<const C> gradient = call.output_gradient<C>();
    copy<C, D>(gradient.shape(), gradient, call.input_gradient<C>(form_.bias));
  }

  [[nodiscard]] const MatmulForm& form() const { return form_; }

 private:
  using C = Computed<T>;

  static Traits describe(std::string_view name, const MatmulForm& form, const Shape& shape,
                         const std::vector<Edge>& operands) {
    const bool is_sum = form.term_count > 1 && !form.side_by_side;
    const Index depth = operands[0].shape()[-1] + (is_sum ? operands[form.terms[0].left].shape()[-1] : 0);
    return {.name = name,
            .cost = cost_of_matmul(shape, depth),
            .separate_gradients = true,
            .columns = shape.rank() == 2 && !form.side_by_side ? Columns::Source : Columns::None,
            .reduces_columns = shape.rank() == 2 && !is_sum,
            .weights = shape.rank() == 2
                           ? input_bit(form.terms[0].right) | input_bit(form.terms[form.term_count - 1].right)
                           : 0,
            .form = Form::Matmul,
            .backward_scratch =
                std::max(summed_bytes(operands[0].shape(), shape), summed_bytes(operands[1].shape(), shape))};
  }

  /// The part of the result, or of its gradient, that a term has.
  template <class U>
  [[nodiscard]] Region<U> columns_of(const Region<U>& whole, int term) const {
    if (!form_.side_by_side) return whole;
    const Index border = inputs[form_.terms[0].right].shape()[1];
    return term == 0 ? sliced(whole, 1, 0, border) : sliced(whole, 1, border, shape()[1]);
  }

  /// The gradient of a bfloat16 factor that broadcasts is summed over the batch in scratch.
  static std::size_t summed_bytes(const Shape& factor, const Shape& result) {
    if (std::same_as<T, C> || drop_last(factor, 2).elements() == drop_last(result, 2).elements()) return 0;
    return factor.elements() * sizeof(C);
  }

  void summed_matmul(const Call& call, const Region<const C>& a, const Operand& b, bool transposes,
                     const Target<C>& to) const {
    if (summed_bytes(to.view.shape(), shape()) == 0) return multiply_by<T, D>(a, b, transposes, to);
    const Region<C> sums = call.scratch_piece<C>(0, to.view.shape());
    multiply_by<T, D>(a, b, transposes, sums);
    copy<C, D>(sums.shape(), sums, to);
  }

  const MatmulForm& form_;
};

/// `x` of any rank times a matrix, as one matmul over all of its rows.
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
  return with_shape(make_edge<Matmul<T, D>>(name, single_matmul, Shape(rows[0], shape[-1]),
                                            cast_to_storage<T, D>(std::move(operands))),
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

inline namespace engine {

template <Real T, Device D>
Edge linear(Edge x, Edge weight, std::optional<Edge> bias) {
  check_linear(x.shape(), weight.shape(), bias);
  weight.layout = weight.layout.transposed(0, 1);
  return times_matrix<T, D>("linear", std::move(x), std::move(weight), std::move(bias));
}
SLIMGRAD_ENTRY_FOR_REAL(linear);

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
    return with_shape(
        times_matrix<T, D>("matmul", std::move(a), reshaped<Computed<T>, D>(std::move(b), {depth, 1}), {}),
        drop_last(left));
  }
  if (right.rank() == 2) return times_matrix<T, D>("matmul", std::move(a), std::move(b), {});
  if (left.rank() == 1) a = reshaped<Computed<T>, D>(std::move(a), {1, depth});
  const Shape batch = broadcast("matmul's batch axes", drop_last(left, 2), drop_last(right, 2));
  const Shape shape = appended(appended(batch, a.shape()[-2]), right[-1]);
  checked_elements("matmul", shape);
  return with_shape(
      make_edge<Matmul<T, D>>("matmul", single_matmul, shape, cast_to_storage<T, D>(edges(std::move(a), std::move(b)))),
      left.rank() == 1 ? appended(batch, right[-1]) : shape);
}
SLIMGRAD_ENTRY_FOR_REAL(matmul);

}  // namespace engine

}  // namespace detail

/// The matrix product, by NumPy's rules: batch axes broadcast, and a vector counts as a row on the left or a column on
/// the right.
/// a: [..., m, k], b: [..., k, n] -> [..., m, n]
template <TensorLike A, TensorLike B>
detail::TensorFor<A> matmul(const A& a, const B& b) {
  detail::require_real<A, B>();
  detail::Edge left = detail::edge_of(a);
  return detail::tensor_like<A>(
      detail::matmul<detail::ScalarOf<A>, detail::DeviceOf<A>>(std::move(left), detail::edge_of(b)));
}

/// The linear map x weight^T, over the last axis of `x`.
/// x: [..., inputs], weight: [outputs, inputs] -> [..., outputs]
template <TensorLike X, TensorLike W>
detail::TensorFor<X> linear(const X& x, const W& weight) {
  detail::require_real<X, W>();
  return detail::tensor_like<X>(
      detail::linear<detail::ScalarOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), detail::edge_of(weight), {}));
}

/// The affine map x weight^T + bias.
/// x: [..., inputs], weight: [outputs, inputs], bias: [outputs] -> [..., outputs]
template <TensorLike X, TensorLike W, TensorLike B>
detail::TensorFor<X> linear(const X& x, const W& weight, const B& bias) {
  detail::require_real<X, W, B>();
  return detail::tensor_like<X>(detail::linear<detail::ScalarOf<X>, detail::DeviceOf<X>>(
      detail::edge_of(x), detail::edge_of(weight), detail::edge_of(bias)));
}

}  // namespace slimgrad
