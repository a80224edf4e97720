#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <string_view>
#include <type_traits>
#include <utility>

#include "slimgrad/expr/fused.hpp"
#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

/// An element-wise expression that has not run yet. It owns its operands, so `auto` never dangles.
template <ExpressionTree Tree, Element T, Device D>
class Expression : public Readable<Expression<Tree, T, D>, T, D> {
 public:
  Tree tree;
  std::array<HeldEdge, Tree::leaves> leaves;
  Shape domain;
  const char* formula = nullptr;  // Set only inside a DetectAnomaly.

  Expression(const Tree& root, const Shape& shape) : tree(root), domain(shape) {}

  [[nodiscard]] const Shape& shape() const { return domain; }

  [[nodiscard]] Edge folded(std::string_view name, Fold fold, const Shape& result) const {
    return Fused<Tree, Computed<T>, D>::make(name, tree, leaves, domain, fold, result, formula);
  }

  [[nodiscard]] Edge edge() const { return folded("elementwise", Fold::None, domain); }
};

template <class X>
concept IsExpression = TensorLike<X> && requires(const X& x) { x.tree; };

/// An argument of an element-wise function.
template <class X>
concept Term = TensorLike<X> || Number<X>;

/// The arguments of an element-wise function, of which at least one is not a plain number.
template <class... Xs>
concept Terms = (Term<Xs> && ...) && (TensorLike<Xs> || ...);

template <Element T, Term X>
constexpr auto tree_of(const X& x) {
  if constexpr (IsExpression<X>) {
    return x.tree;
  } else if constexpr (TensorLike<X>) {
    return Input{};
  } else {
    static_assert(Real<T> || std::integral<X>,
                  "slimgrad: an integer tensor takes only integer scalars; convert it with sg::cast<float>(x)");
    return Constant<T>{static_cast<T>(x)};
  }
}

template <Term X>
using TreeOf = decltype(tree_of<double>(std::declval<X>()));

template <Term First, Term... Rest>
constexpr auto first_tensor_type() {
  if constexpr (TensorLike<First>) {
    return std::type_identity<First>{};
  } else {
    return first_tensor_type<Rest...>();
  }
}

template <Term... Xs>
using FirstTensor = typename decltype(first_tensor_type<Xs...>())::type;

/// Turns an argument into a Tensor if it takes more than 1 / Arity of an expression's size limit.
template <int Arity, Term X>
decltype(auto) cut_if_large(const X& x) {
  if constexpr (TreeOf<X>::leaves > max_leaves / Arity || TreeOf<X>::nodes > (max_nodes - 1) / Arity) {
    return TensorFor<X>(x);
  } else {
    return x;
  }
}

template <Term X>
void append_leaves(const X& x, HeldEdge*& next) {
  if constexpr (IsExpression<X>) {
    next = std::copy(x.leaves.begin(), x.leaves.end(), next);
  } else if constexpr (TensorLike<X>) {
    *next++ = HeldEdge(edge_of(x));
  }
}

template <Term X>
const char* formula_of([[maybe_unused]] const X& x) {
  if constexpr (IsExpression<X>) return x.formula;
  return TensorLike<X> ? "x" : "number";
}

template <TensorLike Like, Term X>
void broadcast_with(std::string_view op, const X& x, Shape& domain) {
  if constexpr (TensorLike<X>) {
    require_alike<Like, X>();
    domain = broadcast(op, domain, x.shape());
  }
}

/// `function(arguments...)` as an expression. Shapes are checked at once, not at evaluation.
template <std::copy_constructible F, class... Xs>
  requires Terms<Xs...>
auto combine(std::string_view op, const F& function, const Xs&... arguments) {
  using Like = FirstTensor<Xs...>;
  using T = ScalarOf<Like>;
  if constexpr ((TreeOf<Xs>::leaves + ...) > max_leaves || (TreeOf<Xs>::nodes + ...) >= max_nodes) {
    return detail::combine(op, function, cut_if_large<sizeof...(Xs)>(arguments)...);
  } else {
    if constexpr (!Exact<F>) require_real<Like>();
    Shape domain;
    (broadcast_with<Like>(op, arguments, domain), ...);
    const auto tree = applied(function, tree_of<Computed<T>>(arguments)...);
    Expression<std::remove_const_t<decltype(tree)>, T, DeviceOf<Like>> result(tree, domain);
    HeldEdge* next = result.leaves.data();
    (append_leaves(arguments, next), ...);
    result.formula = formula_of_call(op, {formula_of(arguments)...});
    return result;
  }
}

/// Reduces `x` to the shape `result`, which must broadcast to that of `x`. An expression is fused in, and not stored.
template <TensorLike X>
Edge fold(std::string_view op, const X& x, Fold how, const Shape& result) {
  if constexpr (IsExpression<X>) {
    return x.folded(op, how, result);
  } else {
    return fold_edge<ComputedOf<X>, DeviceOf<X>>(op, edge_of(x), how, result);
  }
}

template <class F>
concept HasValueAndSlope = requires(const F& function, cpu::Simd<float> x) {
  function.value(x);
  function.slope(x, x);
};

}  // namespace detail

/// Applies an element-wise function of your own, which fuses like the built-in ones. F has `value(x)` and its
/// derivative `slope(x, y)`, where y is the value; both are templates over a Lane.
template <std::copy_constructible F, TensorLike X>
auto elementwise(const F& function, const X& x) {
  static_assert(
      detail::HasValueAndSlope<F>,
      "slimgrad: elementwise needs a struct with const value(x) and slope(x, y), templates over the lane type");
  return detail::combine("elementwise", function, x);
}

}  // namespace slimgrad
