#pragma once

#include <cstdint>

#include "slimgrad/expr/expression.hpp"

// Comparisons, which give 1 or 0 in the operands' own type, and the functions that choose between arguments.

namespace slimgrad {
namespace detail {

enum class Relation : std::uint8_t { Equal, NotEqual, Less, LessEqual };

template <Relation R>
struct Compare {
  static constexpr bool exact = true;
  static constexpr bool no_gradient = true;

  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    if constexpr (R == Relation::Equal) return where(a == b, V(1), V(0));
    if constexpr (R == Relation::NotEqual) return where(a == b, V(0), V(1));
    if constexpr (R == Relation::Less) return where(a < b, V(1), V(0));
    return where(a <= b, V(1), V(0));
  }
};

/// A tie splits the gradient.
struct Maximum {
  static constexpr bool exact = true;
  static constexpr bool selects = true;

  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    return max_or_nan(a, b);
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V a, V b, V /*y*/) const {
    const V weight = where(a == b, V(0.5), V(1));
    return {where(a < b, V(0), weight), where(b < a, V(0), weight)};
  }
};

struct Minimum {
  static constexpr bool exact = true;
  static constexpr bool selects = true;

  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    return where(b < a || is_nan(b), b, a);
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V a, V b, V y) const {
    return Maximum{}.slopes(b, a, y);
  }
};

struct Clamp {
  static constexpr bool exact = true;
  static constexpr bool selects = true;

  template <Lane V>
  SLIMGRAD_FN V value(V x, V low, V high) const {
    return Minimum{}.value(max_or_nan(x, low), high);
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 3> slopes(V x, V low, V high, V /*y*/) const {
    return {where(low <= x && x <= high, V(1), V(0)), where(x < low && low < high, V(1), V(0)),
            where(high < x || high < low, V(1), V(0))};
  }
};

struct Where {
  static constexpr bool exact = true;
  static constexpr bool selects = true;
  static constexpr InputSet reads(int /*slope*/) { return input_bit(0); }

  template <Lane V>
  SLIMGRAD_FN V value(V condition, V a, V b) const {
    return where(condition == V(0), b, a);
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 3> slopes(V condition, V /*a*/, V /*b*/, V /*y*/) const {
    return {V(0), value(condition, V(1), V(0)), value(condition, V(0), V(1))};
  }
};

/// The identity with no gradient, which wraps the condition of `where`.
struct Condition {
  static constexpr bool exact = true;
  static constexpr bool no_gradient = true;

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return x;
  }
};

template <class C, class A, class B>
concept DiffersInType = Terms<A, B> && !std::same_as<ScalarOf<C>, ScalarOf<FirstTensor<A, B>>>;

}  // namespace detail

template <class A, class B>
  requires detail::Terms<A, B>
auto operator==(const A& a, const B& b) {
  return detail::combine("compare", detail::Compare<detail::Relation::Equal>{}, a, b);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator!=(const A& a, const B& b) {
  return detail::combine("compare", detail::Compare<detail::Relation::NotEqual>{}, a, b);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator<(const A& a, const B& b) {
  return detail::combine("compare", detail::Compare<detail::Relation::Less>{}, a, b);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator<=(const A& a, const B& b) {
  return detail::combine("compare", detail::Compare<detail::Relation::LessEqual>{}, a, b);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator>(const A& a, const B& b) {
  return detail::combine("compare", detail::Compare<detail::Relation::Less>{}, b, a);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator>=(const A& a, const B& b) {
  return detail::combine("compare", detail::Compare<detail::Relation::LessEqual>{}, b, a);
}

/// The element-wise minimum. NaN propagates, and a tie splits the gradient evenly.
template <class A, class B>
  requires detail::Terms<A, B>
auto minimum(const A& a, const B& b) {
  return detail::combine("minimum", detail::Minimum{}, a, b);
}

/// The element-wise maximum. NaN propagates, and a tie splits the gradient evenly.
template <class A, class B>
  requires detail::Terms<A, B>
auto maximum(const A& a, const B& b) {
  return detail::combine("maximum", detail::Maximum{}, a, b);
}

/// min(max(x, low), high). Each bound is a number or a tensor.
template <TensorLike X, detail::Term Low, detail::Term High>
auto clamp(const X& x, const Low& low, const High& high) {
  return detail::combine("clamp", detail::Clamp{}, x, low, high);
}

/// `a` where `condition` is not 0, and `b` elsewhere. The branch that is not taken gets a gradient of 0, even if it is
/// NaN.
template <TensorLike C, detail::Term A, detail::Term B>
  requires(!detail::DiffersInType<C, A, B>)
auto where(const C& condition, const A& a, const B& b) {
  return detail::combine("where", detail::Where{}, detail::combine("where", detail::Condition{}, condition), a, b);
}

}  // namespace slimgrad
