// Each numbered case must fail to compile, and the compiler's first complaint must hold the text after `says`.
// With no case chosen, the file must compile.

#include <cstdint>
#include <slimgrad/slimgrad.hpp>

namespace sg = slimgrad;

void misuse([[maybe_unused]] const sg::Tensor<>& x, [[maybe_unused]] const sg::Tensor<double>& y,
            [[maybe_unused]] const sg::Tensor<std::int64_t>& ids, [[maybe_unused]] const sg::Parameter<>& w) {
#if CASE == 1  // says must_be_a_Tensor_a_Parameter_or_an_expression
  sg::swish(3);
#elif CASE == 2   // says different element types; convert one with sg::cast
  (void)(x + y);
#elif CASE == 3   // says different element types; convert one with sg::cast
  sg::nn::Linear<>(1, 1)(y);
#elif CASE == 4   // says labels and ids must be Tensor<std::int64_t>
  sg::embedding(x, x);
#elif CASE == 5   // says needs a tensor of float, double or bfloat16
  sg::sigmoid(ids);
#elif CASE == 6   // says Share on purpose with tied()
  sg::Parameter<> copy = w;
#elif CASE == 7   // says backward takes the loss, then a save policy
  sg::backward(x, sg::Sgd{});
#elif CASE == 8   // says elementwise needs a struct with const value(x) and slope(x, y)
  sg::elementwise([](float v) { return v; }, x);
#elif CASE == 9   // says an expression cannot hold a value
  sg::compute(x + x);
#elif CASE == 10  // says must be compiled by nvcc
  sg::nn::Linear<float, sg::Cuda> layer(1, 1);
#elif CASE == 11  // says different devices; move one with sg::to
  (void)(x + sg::Tensor<float, sg::Cuda>());
#elif CASE == 12  // says deleted function
  sg::borrow(Eigen::MatrixXf(2, 2));
#endif
}
