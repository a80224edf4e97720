#pragma once

// Element-wise expressions are compiled in the user's file, with its flags. The commonest are built here too, and where
// this build is the faster, it runs in the place of the user's.

#include "slimgrad/slimgrad.hpp"

namespace slimgrad::detail {

/// Nothing calls this. Naming an expression is enough for its kernels to offer themselves.
inline std::vector<Tensor<>> common_expressions(const Tensor<>& x, const Tensor<>& y) {
  return {x + y,      x - y,       x * y,         x / y,         x * 1,           exp(x),  tanh(x),
          sigmoid(x), softplus(x), relu(x),       leaky_relu(x), elu(x),          gelu(x), gelu_tanh(x),
          swish(x),   mish(x),     hard_swish(x), swish(x) * y,  gelu_tanh(x) * y};
}

}  // namespace slimgrad::detail
