#pragma once

// What nvcc adds to C++, as far as the back end uses it. This is included ahead of every file that runs on the
// simulator.

#define SLIMGRAD_CUDA
#define SLIMGRAD_SIMULATED

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's
#define __global__
#define __device__
#define __host__
#define __shared__ static  // One block runs at a time.
#define __grid_constant__
#define __launch_bounds__(...)

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <cuda_runtime.h>
#include <functional>
#include <tuple>
#include <utility>

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

namespace simulator {

void barrier();
std::uint64_t shuffle_xor(unsigned mask, std::uint64_t value, unsigned distance);
cudaError_t launch(dim3 grid, dim3 block, cudaStream_t stream, std::function<void()> thread);

}  // namespace simulator

inline void __syncthreads() { simulator::barrier(); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = simulator::shuffle_xor(mask, bits, distance);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

/// More specialised than the toolkit's, so that the kernel's parameter types are not lost.
template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             std::size_t /*shared_bytes*/, cudaStream_t stream) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters must fit in 4 KiB");
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    const std::tuple<Parameters...> copies(*static_cast<Parameters*>(arguments[I])...);
    return simulator::launch(grid, block, stream, [kernel, copies] { std::apply(kernel, copies); });
  }(std::index_sequence_for<Parameters...>());
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
