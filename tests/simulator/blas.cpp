// cuBLAS's products as plain loops, with the checks of its documentation.

#include <bit>
#include <cstdint>
#include <cublas_v2.h>
#include <slimgrad/detail/core/bfloat16.hpp>
#include <vector>

#include "simulator/machine.hpp"

struct cublasContext {  // NOLINT(readability-identifier-naming): the toolkit's name
  cudaStream_t stream = nullptr;
};

namespace {

template <class T>
T element(const void* data, bool narrow, std::int64_t i) {
  return narrow ? static_cast<T>(static_cast<const slimgrad::bfloat16*>(data)[i]) : static_cast<const T*>(data)[i];
}

/// Column-major.
struct Factor {
  const void* data;
  bool transposed;
  std::int64_t leading;
  std::int64_t batch_stride;
  bool narrow;

  template <class T>
  [[nodiscard]] std::vector<T> dense(std::int64_t batch, std::int64_t rows, std::int64_t columns, bool tf32) const {
    std::vector<T> values(rows * columns);

    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < rows; ++i) {
        T& value = values[i + j * rows] =
            element<T>(data, narrow, batch * batch_stride + (transposed ? j + i * leading : i + j * leading));
        if (tf32)
          value = std::bit_cast<float>((std::bit_cast<std::uint32_t>(static_cast<float>(value)) + 0x1000) & ~0x1FFFU);
      }
    }
    return values;
  }
};

struct Product {
  std::int64_t m, n, k, count;
  Factor a, b;
  void* c;
  std::int64_t ldc, c_stride;
  bool tf32;
  bool narrow;

  template <class T>
  void run(T alpha, T beta) const {
    for (std::int64_t batch = 0; batch < count; ++batch) {
      const std::vector<T> left = a.dense<T>(batch, m, k, tf32);
      const std::vector<T> right = b.dense<T>(batch, k, n, tf32);
      for (std::int64_t j = 0; j < n; ++j) {
        std::vector<T> sums(m);
        for (std::int64_t l = 0; l < k; ++l) {
          for (std::int64_t i = 0; i < m; ++i) sums[i] += left[i + l * m] * right[l + j * k];
        }
        for (std::int64_t i = 0, at = batch * c_stride + j * ldc; i < m; ++i, ++at) {
          const T result = alpha * sums[i] + (beta == 0 ? 0 : beta * element<T>(c, narrow, at));
          if (narrow) static_cast<slimgrad::bfloat16*>(c)[at] = result;
          if (!narrow) static_cast<T*>(c)[at] = result;
        }
      }
    }
  }

  template <class T>
  cudaError_t enqueue(cudaStream_t stream, const void* alpha, const void* beta) const {
    return simulator::enqueue(stream, [*this, first = *static_cast<const T*>(alpha),
                                       second = *static_cast<const T*>(beta)] { run(first, second); });
  }
};

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) { return CUBLAS_STATUS_SUCCESS; }

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "a simulated error"; }

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                                             std::int64_t m, std::int64_t n, std::int64_t k, const void* alpha,
                                             const void* a, cudaDataType a_type, std::int64_t lda, long long a_stride,
                                             const void* b, cudaDataType b_type, std::int64_t ldb, long long b_stride,
                                             const void* beta, void* c, cudaDataType c_type, std::int64_t ldc,
                                             long long c_stride, std::int64_t count, cublasComputeType_t precision,
                                             cublasGemmAlgo_t /*algorithm*/) {
  const std::lock_guard lock(simulator::mutex);
  const Factor left{a, op_a != CUBLAS_OP_N, lda, a_stride, a_type == CUDA_R_16BF};
  const Factor right{b, op_b != CUBLAS_OP_N, ldb, b_stride, b_type == CUDA_R_16BF};
  const Product product{
      m, n, k, count, left, right, c, ldc, c_stride, precision == CUBLAS_COMPUTE_32F_FAST_TF32, c_type == CUDA_R_16BF};
  if (std::min({m, n, k, count}) < 0 || std::min({lda, ldb, ldc}) < 1 || lda < (left.transposed ? k : m) ||
      ldb < (right.transposed ? n : k) || ldc < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool single = precision == CUBLAS_COMPUTE_32F || product.tf32;
  const cudaDataType type = single ? CUDA_R_32F : CUDA_R_64F;
  const bool narrow = left.narrow && precision == CUBLAS_COMPUTE_32F;
  if (a_type != b_type || (a_type != type && !narrow) || (c_type != type && c_type != a_type))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (count > 1 && (a_stride == 0 || b_stride == 0 || c_stride == 0)) return CUBLAS_STATUS_INVALID_VALUE;

  const cudaError_t status = single ? product.enqueue<float>(handle->stream, alpha, beta)
                                    : product.enqueue<double>(handle->stream, alpha, beta);
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
                               std::int64_t n, std::int64_t k, const void* alpha, const void* a, cudaDataType a_type,
                               std::int64_t lda, const void* b, cudaDataType b_type, std::int64_t ldb, const void* beta,
                               void* c, cudaDataType c_type, std::int64_t ldc, cublasComputeType_t precision,
                               cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                                       c, c_type, ldc, 0, 1, precision, algorithm);
}
