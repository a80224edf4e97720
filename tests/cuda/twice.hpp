#pragma once

#include "support/support.hpp"

template <class T>
__global__ void add_twice(const T* from, T* to, Index count, bool adds) {
  const Index i = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) to[i] = (adds ? to[i] : 0) + 2 * from[i];
}

/// A custom op with a kernel of its own.
struct Twice {
  static Shape shape(const Shape& x) { return x; }
  static void forward(const sg::OpCall<float, sg::Cuda>& call) { run(call.input(0).data(), call.output(), false); }
  static void backward(const sg::OpCall<float, sg::Cuda>& call) {
    run(call.output_gradient().data(), call.input_gradient(0), true);
  }

  static void run(const float* from, const sg::View<float>& view, bool adds) {
    float* to = view.data();
    Index count = view.size();
    void* arguments[] = {static_cast<void*>(&from), static_cast<void*>(&to), &count, &adds};
    REQUIRE(cudaLaunchKernel(add_twice<float>, count / 32 + 1, 32, arguments, 0, sg::gpu_stream()) == cudaSuccess);
  }
};
