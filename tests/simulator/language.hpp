#pragma once

// What nvcc adds to C++, as far as the back end uses it. This is included ahead of every file that runs on the
// simulator.

#define SLIMGRAD_CUDA
#define SLIMGRAD_SIMULATED
#define SLIMGRAD_CUBLASLT

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's
#define __global__
#define __device__
#define __host__
#define __shared__ static  // One block runs at a time.
#define __grid_constant__
#define __launch_bounds__(...)

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <cuda_runtime.h>
#include <initializer_list>
#include <utility>

// A copy of the loads and stores in every kernel would take most of the build.
#undef __forceinline__
#define __forceinline__ inline

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

namespace simulator {

void barrier();

/// What a lane gives to an instruction of its whole warp.
struct Offer {
  std::uint32_t words[6];
};

/// Waits for the warp, and returns the offers of its 32 lanes.
const Offer* exchange(unsigned mask, const void* value, std::size_t bytes);

/// A kernel without its type. `call` gets copies of the arguments, which have these sizes.
struct Kernel {
  void (*function)();
  void (*call)(void (*function)(), void* const* arguments);
  std::initializer_list<std::size_t> sizes;
};

cudaError_t launch(const Kernel& kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                   cudaStream_t stream);

template <class... Parameters, std::size_t... I>
void call_kernel(void (*kernel)(Parameters...), void* const* arguments, std::index_sequence<I...> /*positions*/) {
  kernel(*static_cast<const Parameters*>(arguments[I])...);
}

}  // namespace simulator

inline void __syncthreads() { simulator::barrier(); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  std::memcpy(&value, simulator::exchange(mask, &value, sizeof(T)) + (threadIdx.x ^ distance) % 32, sizeof(T));
  return value;
}

inline int __any_sync(unsigned mask, int holds) {
  const simulator::Offer* const offers = simulator::exchange(mask, &holds, sizeof(holds));
  return std::any_of(offers, offers + 32, [](const simulator::Offer& offer) { return offer.words[0] != 0; }) ? 1 : 0;
}

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

/// More specialised than the toolkit's, so that the kernel's parameter types are not lost.
template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters must fit in 4 KiB");
  const auto call = [](void (*function)(), void* const* copies) {
    simulator::call_kernel(reinterpret_cast<void (*)(Parameters...)>(function), copies,
                           std::index_sequence_for<Parameters...>());
  };
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a parameter may be a pointer
  return simulator::launch({reinterpret_cast<void (*)()>(kernel), call, {sizeof(Parameters)...}}, grid, block,
                           arguments, shared_bytes, stream);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
