// This must not compile, because std::max is a host function.

#include <algorithm>
#include <slimgrad/detail/core/config.hpp>

SLIMGRAD_FN float at_least_one(float x) { return std::max(x, 1.0F); }

__global__ void kernel(float* x) { *x = at_least_one(*x); }
