// cuBLAS's products.

#include "simulator/product.hpp"

struct cublasContext {  // NOLINT(readability-identifier-naming): the toolkit's name
  cudaStream_t stream = nullptr;
};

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
  const simulator::Product product{m,
                                   n,
                                   k,
                                   count,
                                   {a, a_type, lda, a_stride, op_a != CUBLAS_OP_N},
                                   {b, b_type, ldb, b_stride, op_b != CUBLAS_OP_N},
                                   {c, c_type, ldc, c_stride},
                                   precision};
  return product.start(handle->stream, alpha, beta);
}

cublasStatus_t cublasGemmBatchedEx_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                                      std::int64_t m, std::int64_t n, std::int64_t k, const void* alpha,
                                      const void* const a[], cudaDataType a_type, std::int64_t lda,
                                      const void* const b[], cudaDataType b_type, std::int64_t ldb, const void* beta,
                                      void* const c[], cudaDataType c_type, std::int64_t ldc, std::int64_t count,
                                      cublasComputeType_t precision, cublasGemmAlgo_t /*algorithm*/) {
  const auto list = [](const void* const* starts, cudaDataType type, std::int64_t leading, cublasOperation_t op) {
    return simulator::Matrices{static_cast<const void*>(starts), type, leading, 0, op != CUBLAS_OP_N, true};
  };
  const simulator::Product product{
      m,        n, k, count, list(a, a_type, lda, op_a), list(b, b_type, ldb, op_b), list(c, c_type, ldc, CUBLAS_OP_N),
      precision};
  return product.start(handle->stream, alpha, beta);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
                               std::int64_t n, std::int64_t k, const void* alpha, const void* a, cudaDataType a_type,
                               std::int64_t lda, const void* b, cudaDataType b_type, std::int64_t ldb, const void* beta,
                               void* c, cudaDataType c_type, std::int64_t ldc, cublasComputeType_t precision,
                               cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                                       c, c_type, ldc, 0, 1, precision, algorithm);
}
