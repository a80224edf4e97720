#pragma once

// The calls of cuBLAS, whose matrices are column-major.

#include <cstdint>
#include <cublas_v2.h>
#include <optional>

#include "slimgrad/detail/backend/cuda/context.hpp"
#include "slimgrad/detail/core/view.hpp"

namespace slimgrad::detail::cuda {

inline void check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) fail<OutOfMemory>("out of memory: cuBLAS could not ", doing);
  fail<DeviceError>("cuBLAS could not ", doing, ": ", cublasGetStatusString(status));
}

inline cublasHandle_t blas(const ContextLock& gpu) {
  return process_wide<"cuBLAS handle", cublasHandle_t>([&] {
    cublasHandle_t handle = nullptr;
    check(cublasCreate(&handle), "start");
    check(cublasSetStream(handle, gpu->stream), "use the stream");
    // Otherwise it may keep the partial sums of a bfloat16 result in bfloat16.
    check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "keep its sums in float");
    return new cublasHandle_t(handle);
  });
}

/// A batch of matrices.
template <class T>
struct Matrices {
  Address<T> data;
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;
  Index batch_stride = 0;
  void* const* list = nullptr;  // If set, it holds on the GPU where each matrix starts.

  static Matrices of(const Region<T>& view) {
    return {view.data(), view.shape()[-2], view.shape()[-1], view.stride(-2), view.stride(-1)};
  }

  [[nodiscard]] Matrices transposed() const {
    return {data, columns, rows, column_stride, row_stride, batch_stride, list};
  }

  /// The leading dimension, if each column is dense as cuBLAS wants it.
  [[nodiscard]] std::optional<Index> leading() const {
    const Index distance = columns == 1 ? rows : column_stride;
    return (rows == 1 || row_stride == 1) && distance >= rows ? std::optional(distance) : std::nullopt;
  }

  /// The same for a factor, which cuBLAS can also read transposed.
  [[nodiscard]] std::optional<Index> either_leading() const { return leading() ? leading() : transposed().leading(); }
  [[nodiscard]] cublasOperation_t operation() const { return leading() ? CUBLAS_OP_N : CUBLAS_OP_T; }

  [[nodiscard]] cudaDataType blas_type() const {
    return data.type == Type::Bfloat16 ? CUDA_R_16BF : data.type == Type::Float ? CUDA_R_32F : CUDA_R_64F;
  }

  /// One matrix of the batch, with an axis of length 1 inserted at `spare`.
  [[nodiscard]] Region<T> spread(Index batch, int spare) const {
    Layout layout(Shape(1, 1, 1));
    const int first = spare == 0 ? 1 : 0;
    const int second = spare == 2 ? 1 : 2;
    layout.shape[first] = rows;
    layout.strides[first] = row_stride;
    layout.shape[second] = columns;
    layout.strides[second] = column_stride;
    return {data + batch * batch_stride, layout};
  }
};

inline cublasComputeType_t precision_for(Type factors) {
  if (factors == Type::Double) return CUBLAS_COMPUTE_64F;
  return factors == Type::Float && settings().uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/// Returns false if cuBLAS cannot describe an operand, because neither its rows nor its columns are dense.
template <Real T>
bool multiply_with_blas(const Matrices<const T>& a, const Matrices<const T>& b, const Matrices<T>& c, Index count,
                        bool add) {
  const std::optional<Index> lda = a.either_leading();
  const std::optional<Index> ldb = b.either_leading();
  const std::optional<Index> ldc = c.leading();
  if (!lda || !ldb || !ldc) return false;

  const cudaDataType type = a.blas_type();
  const cublasComputeType_t precision = precision_for(a.data.type);
  const T alpha = 1;
  const T beta = add ? 1 : 0;  // With 0, what `c` holds is not read.
  const ContextLock gpu;
  check(c.list != nullptr ? cublasGemmBatchedEx_64(blas(gpu), a.operation(), b.operation(), c.rows, c.columns,
                                                   a.columns, &alpha, a.list, type, *lda, b.list, type, *ldb, &beta,
                                                   c.list, c.blas_type(), *ldc, count, precision, CUBLAS_GEMM_DEFAULT)
        : count == 1 ? cublasGemmEx_64(blas(gpu), a.operation(), b.operation(), c.rows, c.columns, a.columns, &alpha,
                                       a.data.raw, type, *lda, b.data.raw, type, *ldb, &beta, c.data.raw, c.blas_type(),
                                       *ldc, precision, CUBLAS_GEMM_DEFAULT)
                     : cublasGemmStridedBatchedEx_64(
                           blas(gpu), a.operation(), b.operation(), c.rows, c.columns, a.columns, &alpha, a.data.raw,
                           type, *lda, a.batch_stride, b.data.raw, type, *ldb, b.batch_stride, &beta, c.data.raw,
                           c.blas_type(), *ldc, c.batch_stride, count, precision, CUBLAS_GEMM_DEFAULT),
        "multiply matrices");
  return true;
}

inline bool is_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

}  // namespace slimgrad::detail::cuda
