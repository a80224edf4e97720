#pragma once

#include <numbers>

#include "slimgrad/expr/expression.hpp"

// Every activation here gives NaN for NaN. It and its slope take their limits at either infinity.

namespace slimgrad {
namespace detail {

// Beyond this every gate is exactly 0 or 1, so `x` can be clamped to avoid infinity * 0.
inline constexpr double saturation = 1000;

template <Lane V>
SLIMGRAD_FN V floored(V x) {
  return max(x, V(-saturation));
}

template <Lane V>
SLIMGRAD_FN V bounded(V x) {
  return min(floored(x), V(saturation));
}

struct Sigmoid {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return V(1) / (V(1) + exp(-x));
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V /*x*/, V y) const {
    return y * (V(1) - y);
  }
};

template <Lane V>
SLIMGRAD_FN V logistic(V x) {
  return Sigmoid{}.value(x);
}

/// The derivatives of its formula overflow far sooner than those of its slope.
SLIMGRAD_FN Symbol logistic(Symbol x) { return record_call(Sigmoid{}, x); }

/// log(1 + e^x), arranged so that the exponential cannot overflow.
struct Softplus {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return max(x, V(0)) + log1p(exp(-abs(x)));
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return logistic(x);
  }
};

struct Relu {
  static constexpr bool selects = true;

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return max(x, V(0));
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return where(x <= V(0), V(0), V(1));
  }
};

struct LeakyRelu {
  double leak;

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return where(x < V(0), scale_or_zero(V(leak), x), x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return where(x > V(0), V(1), V(leak));
  }
};

struct Elu {
  double alpha;

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return where(x > V(0), x, V(alpha) * expm1(x));
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return where(x > V(0), V(1), V(alpha) * exp(x));
  }
};

struct Gelu {
  template <Lane V>
  SLIMGRAD_FN static V gate(V x) {
    return V(0.5) + V(0.5) * erf(x * V(1 / std::numbers::sqrt2));
  }

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return floored(x) * gate(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return gate(x) + bounded(x) * V(std::numbers::inv_sqrtpi / std::numbers::sqrt2) * exp(V(-0.5) * x * x);
  }
};

/// It uses (1 + tanh(u)) / 2 = sigmoid(2u).
struct GeluTanh {
  static constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = 0.044715 * linear;

  template <Lane V>
  SLIMGRAD_FN static V gate(V x) {
    return logistic(x * fma(x * x, V(cubic), V(linear)));
  }

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return floored(x) * gate(bounded(x));
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    const V z = bounded(x);
    const V open = gate(z);
    return open + z * open * (V(1) - open) * fma(z * z, V(3 * cubic), V(linear));
  }
};

struct Swish {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return floored(x) * logistic(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    const V gate = logistic(x);
    return gate * fma(bounded(x), V(1) - gate, V(1));
  }
};

struct Mish {
  /// tanh(softplus(x)) from one exponential. It rounds to 1 from x = 20 on.
  template <Lane V>
  SLIMGRAD_FN static V gate(V x) {
    const V power = exp(min(x, V(20)));
    const V product = power * (power + V(2));
    return product / (product + V(2));
  }

  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return floored(x) * gate(x);
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    const V open = gate(x);
    return open + bounded(x) * logistic(x) * (V(1) - open * open);
  }
};

struct HardSwish {
  template <Lane V>
  SLIMGRAD_FN V value(V x) const {
    return floored(x) * (min(max(x + V(3), V(0)), V(6)) / V(6));
  }

  template <Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return where(x <= V(-3), V(0), where(x >= V(3), V(1), x / V(3) + V(0.5)));
  }
};

}  // namespace detail

/// 1 / (1 + exp(-x)).
template <TensorLike X>
auto sigmoid(const X& x) {
  return detail::combine("sigmoid", detail::Sigmoid{}, x);
}

/// log(1 + exp(x)), without overflow.
template <TensorLike X>
auto softplus(const X& x) {
  return detail::combine("softplus", detail::Softplus{}, x);
}

/// max(x, 0).
template <TensorLike X>
auto relu(const X& x) {
  return detail::combine("relu", detail::Relu{}, x);
}

/// The exact GELU: x * (1 + erf(x / sqrt(2))) / 2.
template <TensorLike X>
auto gelu(const X& x) {
  return detail::combine("gelu", detail::Gelu{}, x);
}

/// GELU's tanh approximation, as in GPT-2: x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2.
template <TensorLike X>
auto gelu_tanh(const X& x) {
  return detail::combine("gelu_tanh", detail::GeluTanh{}, x);
}

/// x * sigmoid(x), also called SiLU.
template <TensorLike X>
auto swish(const X& x) {
  return detail::combine("swish", detail::Swish{}, x);
}

/// x * tanh(softplus(x)).
template <TensorLike X>
auto mish(const X& x) {
  return detail::combine("mish", detail::Mish{}, x);
}

/// x * clamp(x + 3, 0, 6) / 6.
template <TensorLike X>
auto hard_swish(const X& x) {
  return detail::combine("hard_swish", detail::HardSwish{}, x);
}

/// x where x >= 0, and negative_slope * x elsewhere.
template <TensorLike X>
auto leaky_relu(const X& x, double negative_slope = 0.01) {
  return detail::combine("leaky_relu", detail::LeakyRelu{negative_slope}, x);
}

/// x where x > 0, and alpha * (exp(x) - 1) elsewhere.
template <TensorLike X>
auto elu(const X& x, double alpha = 1) {
  return detail::combine("elu", detail::Elu{alpha}, x);
}

}  // namespace slimgrad
