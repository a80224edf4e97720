#pragma once

#include <numbers>

#include "slimgrad/expr/expression.hpp"

namespace slimgrad {
namespace detail {

struct Exp {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return exp(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V /*x*/, V y) const {
    return y;
  }
};

struct Log {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return log(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return V(1) / x;
  }
};

struct Log1p {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return log1p(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return V(1) / (V(1) + x);
  }
};

struct Sqrt {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return sqrt(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V /*x*/, V y) const {
    return V(0.5) / y;
  }
};

struct Rsqrt {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return V(1) / sqrt(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V /*x*/, V y) const {
    return V(-0.5) * y * y * y;
  }
};

struct Abs {
  static constexpr bool exact = true;

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return abs(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return where(x > V(0), V(1), where(x < V(0), V(-1), V(0)));
  }
};

struct Sin {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return sin(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return cos(x);
  }
};

struct Cos {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return cos(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return -sin(x);
  }
};

struct Tanh {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return tanh(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V /*x*/, V y) const {
    return V(1) - y * y;
  }
};

struct Erf {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return erf(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return V(2 * std::numbers::inv_sqrtpi) * exp(-x * x);
  }
};

struct Power {
  template <Lane V>
  SLIMGRAD_FN V value(V base, V exponent) const {
    return pow(base, exponent);
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V base, V exponent, V y) const {
    return {scale_or_zero(exponent, pow(base, exponent - V(1))),
            where(base == V(0) && exponent >= V(0), V(0), y * log(base))};
  }
};

/// Small whole exponents, by far the most common, are multiplied out.
struct FixedPower {
  double exponent;

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    const int times = exponent >= -4 && exponent <= 4 ? static_cast<int>(exponent) : 0;
    if (exponent != times) return pow(x, V(exponent));
    V product(1);
    for (int i = 0; i < times || i < -times; ++i) product *= x;
    return exponent < 0 ? V(1) / product : product;
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return scale_or_zero(V(exponent), FixedPower{exponent - 1}.value(x));
  }
};

}  // namespace detail

template <TensorLike X>
auto exp(const X& x) {
  return detail::combine("exp", detail::Exp{}, x);
}

/// The natural logarithm.
template <TensorLike X>
auto log(const X& x) {
  return detail::combine("log", detail::Log{}, x);
}

/// log(1 + x), accurate for x near 0.
template <TensorLike X>
auto log1p(const X& x) {
  return detail::combine("log1p", detail::Log1p{}, x);
}

template <TensorLike X>
auto sqrt(const X& x) {
  return detail::combine("sqrt", detail::Sqrt{}, x);
}

/// 1 / sqrt(x).
template <TensorLike X>
auto rsqrt(const X& x) {
  return detail::combine("rsqrt", detail::Rsqrt{}, x);
}

/// |x|. Its gradient at 0 is 0.
template <TensorLike X>
auto abs(const X& x) {
  return detail::combine("abs", detail::Abs{}, x);
}

template <TensorLike X>
auto sin(const X& x) {
  return detail::combine("sin", detail::Sin{}, x);
}

template <TensorLike X>
auto cos(const X& x) {
  return detail::combine("cos", detail::Cos{}, x);
}

template <TensorLike X>
auto tanh(const X& x) {
  return detail::combine("tanh", detail::Tanh{}, x);
}

/// The Gauss error function.
template <TensorLike X>
auto erf(const X& x) {
  return detail::combine("erf", detail::Erf{}, x);
}

/// `base` to the power `exponent`, element-wise. Either may be a plain number.
template <class A, class B>
  requires detail::Terms<A, B>
auto pow(const A& base, const B& exponent) {
  if constexpr (detail::Number<B>) {
    return detail::combine("pow", detail::FixedPower{static_cast<double>(exponent)}, base);
  } else {
    return detail::combine("pow", detail::Power{}, base, exponent);
  }
}

}  // namespace slimgrad
