#pragma once

// The products of one warp, on rows in shared memory: with tensor cores for bfloat16 from sm_80 on, and otherwise with
// multiply-adds.
//
// A result has 16 rows, and is held as tensor cores leave it. Element [n][e] of lane l is in row l / 4 + e / 2 * 8 and
// column 8 * n + l % 4 * 2 + e % 2.

#include <concepts>
#include <cstdint>

#include "slimgrad/detail/backend/cuda/pack.hpp"

namespace slimgrad::detail::cuda {

/// The block's shared memory, of the size that its launch names.
__device__ void* shared_memory();

/// PTX's ldmatrix.x4. Lanes 8i to 8i + 7 each name a row of the i-th of four 8 x 8 matrices.
__device__ void load_matrices(std::uint32_t (&words)[4], const bfloat16* row, bool transposes);

/// PTX's mma.m16n8k16.
__device__ void multiply_matrices(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1);

#ifdef __CUDACC__
__device__ __forceinline__ void* shared_memory() {
  extern __shared__ uint4 slimgrad_shared[];
  return slimgrad_shared;
}
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
__device__ __forceinline__ void load_matrices(std::uint32_t (&words)[4], const bfloat16* row, bool transposes) {
  const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(row));
  if (transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
}

__device__ __forceinline__ void multiply_matrices(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                                  std::uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

/// Rows have `Size` elements of type S, and the right operand has `Count` of them.
template <Real S, int Size, int Count>
struct WarpProducts {
  static constexpr int pitch = Size + 16 / sizeof(S);  // Eight rows then lie in different banks.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  static constexpr bool on_tensor_cores = false;
#else
  static constexpr bool on_tensor_cores = std::same_as<S, bfloat16>;
#endif

  /// c += a * transposed(b)
  __device__ __forceinline__ static void add_dots(const S* a, const S* b, float (&c)[Count / 8][4]) {
    const int lane = static_cast<int>(threadIdx.x) % warp_size;
    if constexpr (on_tensor_cores) {
      SLIMGRAD_UNROLL(1)
      for (int k = 0; k < Size; k += 16) {
        std::uint32_t left[4];
        load_matrices(left, a + (lane % 16 * pitch + k + lane / 16 * 8), false);
        SLIMGRAD_UNROLL(1)
        for (int n = 0; n < Count / 8; n += 2) {
          std::uint32_t right[4];
          load_matrices(right, b + ((8 * n + lane % 8 + lane / 16 * 8) * pitch + k + lane / 8 % 2 * 8), false);
          multiply_matrices(c[n], left, right[0], right[1]);
          multiply_matrices(c[n + 1], left, right[2], right[3]);
        }
      }
    } else {
      SLIMGRAD_KEEP_ROLLED
      for (int first = 0; first < Size; first += 4) {
        SLIMGRAD_UNROLL(1)
        for (int i = 0; i < Count / 2; ++i) {
          const Four left = *reinterpret_cast<const Four*>(a + ((lane / 4 + i / 2 % 2 * 8) * pitch + first));
          const Four right = *reinterpret_cast<const Four*>(b + ((i / 4 * 8 + lane % 4 * 2 + i % 2) * pitch + first));
          for (int k = 0; k < 4; ++k) c[i / 4][i % 4] += left.items[k] * right.items[k];
        }
      }
    }
  }

  /// c += a * b. Tensor cores round `a` to bfloat16.
  __device__ __forceinline__ static void add_product(const float (&a)[Count / 8][4], const S* b,
                                                     float (&c)[Size / 8][4]) {
    const int lane = static_cast<int>(threadIdx.x) % warp_size;
    if constexpr (on_tensor_cores) {
      SLIMGRAD_UNROLL(1)
      for (int k = 0; k < Count / 8; k += 2) {
        const std::uint32_t left[] = {as_bfloat16s(a[k][0], a[k][1]), as_bfloat16s(a[k][2], a[k][3]),
                                      as_bfloat16s(a[k + 1][0], a[k + 1][1]), as_bfloat16s(a[k + 1][2], a[k + 1][3])};
        SLIMGRAD_UNROLL(1)
        for (int n = 0; n < Size / 8; n += 2) {
          std::uint32_t right[4];
          load_matrices(right, b + ((8 * k + lane % 16) * pitch + 8 * n + lane / 16 * 8), true);
          multiply_matrices(c[n], left, right[0], right[1]);
          multiply_matrices(c[n + 1], left, right[2], right[3]);
        }
      }
    } else {
      // The four lanes that share two rows take each other's elements in turn.
      SLIMGRAD_KEEP_ROLLED
      for (int turn = 0; turn < 4; ++turn) {
        SLIMGRAD_UNROLL(1)
        for (int k = 0; k < Count / 4; ++k) {
          const float factors[] = {__shfl_xor_sync(whole_warp, a[k / 2][k % 2], turn),
                                   __shfl_xor_sync(whole_warp, a[k / 2][k % 2 + 2], turn)};
          const S* const row = b + ((k / 2 * 8 + (lane % 4 ^ turn) * 2 + k % 2) * pitch + lane % 4 * 2);
          SLIMGRAD_UNROLL(1)
          for (int i = 0; i < Size / 2; ++i) c[i / 4][i % 4] += factors[i / 2 % 2] * row[i / 4 * 8 + i % 2];
        }
      }
    }
  }

 private:
  struct alignas(4 * sizeof(S)) Four {
    S items[4];
  };
};

}  // namespace slimgrad::detail::cuda
