#include <slimgrad/slimgrad.hpp>

namespace sg = slimgrad;

/// Linked with use_tensor.cpp, which is built for another instruction set.
sg::Tensor<> make_tensor() {
  const sg::Tensor<> ones = sg::Tensor<>::ones({67, 67});
  sg::Tensor<> product = sg::matmul(ones, ones) + ones;
  sg::compute(product);
  return product;
}

namespace {

auto square_of_next(const sg::Parameter<>& x) {
  const sg::Tensor<> next = x + 1;
  return next * next;
}

}  // namespace

/// The suite is not built at -O3, and this file is.
bool expressions_outlive_their_locals() {
  const sg::Parameter<> x(sg::Tensor<>::full({}, 2));
  const auto square = square_of_next(x);
  return sg::backward(square).item() == 9 && x.grad().item() == 6;
}

sg::detail::Isa isa_of_make_tensor() { return sg::detail::Isa::SLIMGRAD_ISA; }
