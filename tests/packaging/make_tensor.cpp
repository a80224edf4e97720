#include <slimgrad/slimgrad.hpp>

namespace sg = slimgrad;

/// Linked with use_tensor.cpp, which is built for another instruction set.
sg::Tensor<> make_tensor() {
  const sg::Tensor<> ones = sg::Tensor<>::ones({67, 67});
  sg::Tensor<> product = sg::matmul(ones, ones) + ones;
  sg::compute(product);
  return product;
}
