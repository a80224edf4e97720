#pragma once

#include "slimgrad/expr/expression.hpp"

namespace slimgrad {
namespace detail {

struct Negate {
  static constexpr bool exact = true;
  static constexpr InputSet reads(int /*slope*/) { return 0; }

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return -x;
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V /*x*/, V /*y*/) const {
    return V(-1);
  }
};

struct Add {
  static constexpr bool exact = true;
  static constexpr InputSet reads(int /*slope*/) { return 0; }

  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    return a + b;
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V /*a*/, V /*b*/, V /*y*/) const {
    return {V(1), V(1)};
  }
};

struct Subtract {
  static constexpr bool exact = true;
  static constexpr InputSet reads(int /*slope*/) { return 0; }

  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    return a - b;
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V /*a*/, V /*b*/, V /*y*/) const {
    return {V(1), V(-1)};
  }
};

struct Multiply {
  static constexpr bool exact = true;
  static constexpr InputSet reads(int slope) { return input_bit(1 - slope); }

  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    return a * b;
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V a, V b, V /*y*/) const {
    return {b, a};
  }
};

struct Divide {
  static constexpr InputSet reads(int slope) { return slope == 0 ? input_bit(1) : all_inputs; }

  template <Lane V>
  SLIMGRAD_FN V value(V a, V b) const {
    return a / b;
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V /*a*/, V b, V y) const {
    return {V(1) / b, -y / b};
  }
};

}  // namespace detail

// Element-wise arithmetic, which broadcasts as in NumPy. Either operand of a binary operator may be a plain number.

template <TensorLike X>
auto operator-(const X& x) {
  return detail::combine("negate", detail::Negate{}, x);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator+(const A& a, const B& b) {
  return detail::combine("add", detail::Add{}, a, b);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator-(const A& a, const B& b) {
  return detail::combine("subtract", detail::Subtract{}, a, b);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator*(const A& a, const B& b) {
  return detail::combine("multiply", detail::Multiply{}, a, b);
}

template <class A, class B>
  requires detail::Terms<A, B>
auto operator/(const A& a, const B& b) {
  return detail::combine("divide", detail::Divide{}, a, b);
}

// Compound assignment is not in place: it rebinds `a` to a new Tensor, and other copies keep the old value.

template <Element T, Device D, detail::Term X>
Tensor<T, D>& operator+=(Tensor<T, D>& a, const X& b) {
  return a = a + b;
}

template <Element T, Device D, detail::Term X>
Tensor<T, D>& operator-=(Tensor<T, D>& a, const X& b) {
  return a = a - b;
}

template <Element T, Device D, detail::Term X>
Tensor<T, D>& operator*=(Tensor<T, D>& a, const X& b) {
  return a = a * b;
}

template <Element T, Device D, detail::Term X>
Tensor<T, D>& operator/=(Tensor<T, D>& a, const X& b) {
  return a = a / b;
}

}  // namespace slimgrad
