#pragma once

#include "slimgrad/detail/backend/cuda/context.hpp"

namespace slimgrad::detail::cuda {

/// A butterfly shuffle. It returns the value of the thread whose number differs from this one's in the bit `distance`.
/// Every thread of the block must call it, and blocks are whole warps.
template <Element T>
__device__ __forceinline__ T exchange(T value, int distance) {
  if (distance < warp_size) return __shfl_xor_sync(whole_warp, value, distance);
  __shared__ T posted[most_threads];
  posted[threadIdx.x] = value;
  __syncthreads();
  value = posted[threadIdx.x ^ distance];
  __syncthreads();
  return value;
}

}  // namespace slimgrad::detail::cuda
