#pragma once

#include "slimgrad/expr/select.hpp"

namespace slimgrad {
namespace detail {

template <Element From, Element To, Device D>
class Cast final : public Op {
 public:
  Cast(const Edge& x, Type stored)
      : Op(stored, x.shape(),
           {.name = "cast",
            .cost = cost_of_passes(x.shape(), 2),
            .cheap = true,
            .columns = Real<From> && Real<To> ? Columns::Local : Columns::None,
            .form = Form::Copy},
           edges(x)) {}

  void forward(const Call& call) const override { convert<From, To, D>(call.input<From>(0), call.output<To>()); }

  [[nodiscard]] Needs needs(int /*input*/) const override { return {.differentiable = Real<From> && Real<To>}; }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int /*input*/) const override { return shape().rank() - 1; }

  [[nodiscard]] std::optional<InputSet> row_inputs() const override { return all_inputs; }

  void backward(const Call& call) const override {
    convert<To, From, D>(call.output_gradient<To>(), call.input_gradient<From>(0));
  }
};

inline namespace engine {

/// From is the type that `x` is computed in: float for bfloat16.
template <Arithmetic From, Device D>
Edge cast_edge(const Edge& x, Type to) {
  if (to == Type::Int64) return make_edge<Cast<From, std::int64_t, D>>(x, to);
  return with_computed(to, [&]<Real To>(To) { return make_edge<Cast<From, To, D>>(x, to); });
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(cast_edge);

}  // namespace engine

/// Casts `edge` if it is not stored as T, for kernels that need that. This happens only to a bfloat16 Tensor that comes
/// from a reduction, which is stored as float.
template <Element T, Device D>
Edge cast_to_storage(Edge edge) {
  if constexpr (std::same_as<T, bfloat16>) {
    if (edge.node->type != type_of<T>) return cast_edge<float, D>(edge, type_of<T>);
  }
  return edge;
}

}  // namespace detail

/// Converts the elements to U. Gradients flow between real types. A cast to integers rounds toward 0 and saturates, and
/// NaN becomes 0.
template <Element U, TensorLike X>
Tensor<U, detail::DeviceOf<X>> cast(const X& x) {
  using D = detail::DeviceOf<X>;
  if constexpr (std::same_as<U, detail::ScalarOf<X>>) {
    return x;
  } else {
    return detail::Access::make<Tensor<U, D>>(
        detail::cast_edge<detail::ComputedOf<X>, D>(detail::edge_of(x), detail::type_of<U>));
  }
}

/// `where` for a condition whose element type differs from the branches', such as a mask made from ids.
template <TensorLike C, class A, class B>
  requires detail::DiffersInType<C, A, B>
auto where(const C& condition, const A& a, const B& b) {
  return where(cast<detail::ScalarOf<detail::FirstTensor<A, B>>>(condition != 0), a, b);
}

}  // namespace slimgrad
