#include <slimgrad/slimgrad.hpp>

namespace sg = slimgrad;

sg::Tensor<float, sg::Cuda> swish(const sg::Tensor<float, sg::Cuda>& z) { return z * sg::sigmoid(z); }
