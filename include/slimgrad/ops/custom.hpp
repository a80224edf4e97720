#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

/// The argument of a custom op's `forward` and `backward`. Every view is dense and row-major.
template <Real T, Device D = Cpu>
class OpCall {
 public:
  /// Input `i`, counted from 0 in the order given to `custom`.
  [[nodiscard]] View<const T> input(int i) const { return detail::stored_as<T>(call_.input<C>(checked(i, false))); }

  /// Input `i`, if that holds integers.
  [[nodiscard]] View<const std::int64_t> ids(int i) const { return call_.ids(checked(i, true)); }

  /// As many bytes on the device as the op's `scratch_bytes` asked for, aligned for any type. They last for this call
  /// only.
  [[nodiscard]] void* scratch() const { return call_.scratch; }

  /// The op's result. Forward must write every element. Backward may read it if the op has `reads_output = true`.
  [[nodiscard]] View<T> output() const { return detail::stored_as<T>(call_.output<C>()); }

  /// The gradient of the loss with respect to the result, for backward.
  [[nodiscard]] View<const T> output_gradient() const { return detail::stored_as<T>(call_.output_gradient<C>()); }

  /// The gradient of input `i`, which backward must add to. It converts to false if this gradient is not wanted.
  [[nodiscard]] View<T> input_gradient(int i) const {
    return detail::stored_as<T>(call_.input_gradient<C>(checked(i, false)).view);
  }

 private:
  friend detail::Access;

  using C = detail::Computed<T>;

  OpCall(detail::Access /*key*/, const detail::Call& call) : call_(call) {}

  [[nodiscard]] int checked(int i, bool integers) const {
    if (i < 0 || i >= std::ssize(call_.inputs)) {
      detail::fail<ValueError>("custom: the op asked for input ", i, " but has ", call_.inputs.size());
    }
    if (integers != (call_.inputs[i].type == detail::Type::Int64)) {
      detail::fail<ValueError>("custom: input ", i, " holds ", detail::name_of(call_.inputs[i].type),
                               ", so the op must read it with ", integers ? "input" : "ids", "(", i, ")");
    }
    return i;
  }

  const detail::Call& call_;
};

namespace detail {

template <class F, class T, class D, class... Xs>
concept CustomOp = std::copy_constructible<F> && requires(const F& op, const OpCall<T, D>& call, const Xs&... inputs) {
  { op.shape(inputs.shape()...) } -> std::convertible_to<Shape>;
  op.forward(call);
  op.backward(call);
};

template <std::copy_constructible F, Real T, Device D>
class Custom final : public Op {
 public:
  Custom(F op, const Shape& shape, std::size_t scratch, std::vector<Edge> operands)
      : Op(type_of<T>, shape,
           {.name = name(), .cost = cost_of_passes(shape, 16), .forward_scratch = scratch, .backward_scratch = scratch},
           std::move(operands)),
        op_(std::move(op)) {}

  static constexpr std::string_view name() {
    if constexpr (requires { std::string_view(F::name); }) return F::name;
    return "custom";
  }

  void forward(const Call& call) const override {
    [[maybe_unused]] const typename Backend<D>::Scope scope;
    op_.forward(Access::make<OpCall<T, D>>(call));
  }

  [[nodiscard]] Needs needs(int input) const override {
    Needs declared{.differentiable = inputs[input].node->type != Type::Int64, .inputs = all_inputs};
    if constexpr (requires { F::reads_inputs; }) declared.inputs = F::reads_inputs ? all_inputs : integer_inputs();
    if constexpr (requires { F::reads_output; }) declared.output = F::reads_output;
    return declared;
  }

  void backward(const Call& call) const override {
    for (int i = 0; i < std::ssize(call.inputs); ++i) ready_to_add<Computed<T>, D>(call.input_gradient<Computed<T>>(i));
    [[maybe_unused]] const typename Backend<D>::Scope scope;
    op_.backward(Access::make<OpCall<T, D>>(call));
  }

 private:
  [[nodiscard]] InputSet integer_inputs() const {
    InputSet set = 0;
    for (int i = 0; i < std::ssize(inputs); ++i) set |= inputs[i].node->type == Type::Int64 ? input_bit(i) : 0;
    return set;
  }

  F op_;
};

/// The first of `Xs` that does not hold integers, or else the last.
template <TensorLike First, TensorLike... Rest>
constexpr auto first_real_type() {
  if constexpr (Real<ScalarOf<First>> || sizeof...(Rest) == 0) {
    return std::type_identity<First>{};
  } else {
    return first_real_type<Rest...>();
  }
}

template <TensorLike... Xs>
using FirstReal = typename decltype(first_real_type<Xs...>())::type;

template <TensorLike Like, TensorLike X>
Edge custom_input(const X& x) {
  if constexpr (Real<ScalarOf<X>>) require_alike<Like, X>();
  require_same_device<Like, X>();
  return dense<ScalarOf<X>, DeviceOf<X>>(cast_to_storage<ScalarOf<X>, DeviceOf<X>>(edge_of(x)));
}

}  // namespace detail

/// Applies an op of your own, like a torch.autograd.Function: a struct with `shape(input shapes...)`, `forward(OpCall)`
/// and `backward(OpCall)`, all const, and optionally `scratch_bytes(input shapes...)`. Inputs may be integers, if at
/// least one is not. It may be recomputed, so it must give the same result each time.
template <std::copy_constructible F, TensorLike X, TensorLike... Rest>
detail::TensorFor<detail::FirstReal<X, Rest...>> custom(const F& op, const X& first, const Rest&... rest) {
  using Like = detail::FirstReal<X, Rest...>;
  detail::require_real<Like>();
  using T = detail::ScalarOf<Like>;
  using D = detail::DeviceOf<X>;
  static_assert(detail::CustomOp<F, T, D, X, Rest...>,
                "slimgrad: a custom op needs const shape(input shapes...), forward(OpCall) and backward(OpCall)");
  static_assert(sizeof...(Rest) < 32, "slimgrad: a custom op takes at most 32 inputs");
  const Shape shape = op.shape(first.shape(), rest.shape()...);
  detail::checked_elements(detail::Custom<F, T, D>::name(), shape);
  std::size_t scratch = 0;
  if constexpr (requires { &F::scratch_bytes; } || requires { op.scratch_bytes(first.shape(), rest.shape()...); }) {
    scratch =
        detail::checked_elements("custom's scratch_bytes", Shape(op.scratch_bytes(first.shape(), rest.shape()...)));
  }
  std::vector<detail::Edge> inputs{detail::custom_input<Like>(first), detail::custom_input<Like>(rest)...};
  return detail::tensor_like<Like>(detail::make_edge<detail::Custom<F, T, D>>(op, shape, scratch, std::move(inputs)));
}

}  // namespace slimgrad
