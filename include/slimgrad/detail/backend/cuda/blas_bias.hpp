#pragma once

// cuBLASLt adds a bias as it writes a product, which saves filling the result first and reading it back.

#include <cstdint>
#include <cublasLt.h>
#include <memory>
#include <optional>
#include <type_traits>

#include "slimgrad/detail/backend/cuda/blas.hpp"

namespace slimgrad::detail::cuda {

template <class Handle>
  requires std::is_pointer_v<Handle>
using Described = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

inline Described<cublasLtMatrixLayout_t> describe_matrix(const Matrices<const float>& matrix, Index leading) {
  const Matrices<const float> stored = matrix.leading() ? matrix : matrix.transposed();
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, matrix.blas_type(), stored.rows, stored.columns, leading),
        "describe a matrix");
  return {layout, cublasLtMatrixLayoutDestroy};
}

inline Described<cublasLtMatmulDesc_t> describe_product(const Matrices<const float>& a, const Matrices<const float>& b,
                                                        const void* bias) {
  cublasLtMatmulDesc_t product = nullptr;
  check(cublasLtMatmulDescCreate(&product, precision_for(a.data.type), CUDA_R_32F), "describe a product");
  Described<cublasLtMatmulDesc_t> owned(product, cublasLtMatmulDescDestroy);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    // NOLINTNEXTLINE(bugprone-multi-level-implicit-pointer-conversion): one of the values is a pointer
    check(cublasLtMatmulDescSetAttribute(product, attribute, &value, sizeof(value)), "describe a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, a.operation());
  set(CUBLASLT_MATMUL_DESC_TRANSB, b.operation());
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  return owned;
}

inline Described<cublasLtMatmulPreference_t> describe_preferences() {
  cublasLtMatmulPreference_t wishes = nullptr;
  check(cublasLtMatmulPreferenceCreate(&wishes), "choose a method");
  Described<cublasLtMatmulPreference_t> owned(wishes, cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(wishes, attribute, &value, sizeof(value)), "choose a method");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{Context::workspace_bytes});
  // Partial sums stay in float.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    set(operand, std::uint32_t{16});
  return owned;
}

/// c = a * b, plus a dense bias with an element for each row. Returns false if cuBLASLt has no method for it.
inline bool multiply_with_bias(const Matrices<const float>& a, const Matrices<const float>& b, const Matrices<float>& c,
                               Address<const float> bias) {
  const std::optional<Index> lda = a.either_leading();
  const std::optional<Index> ldb = b.either_leading();
  const std::optional<Index> ldc = c.leading();
  if (!lda || !ldb || !ldc || a.data.type != c.data.type || bias.type != c.data.type) return false;
  if (!is_aligned(a.data.raw) || !is_aligned(b.data.raw) || !is_aligned(c.data.raw) || !is_aligned(bias.raw))
    return false;

  const auto product = describe_product(a, b, bias.raw);
  const auto left = describe_matrix(a, *lda);
  const auto right = describe_matrix(b, *ldb);
  const auto result = describe_matrix({c.data, c.rows, c.columns, c.row_stride, c.column_stride}, *ldc);
  const ContextLock gpu;
  auto* const handle = reinterpret_cast<cublasLtHandle_t>(blas(gpu));  // Its manual allows this.
  cublasLtMatmulHeuristicResult_t method{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle, product.get(), left.get(), right.get(), result.get(), result.get(),
                                     describe_preferences().get(), 1, &method, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;
  const float alpha = 1;
  const float beta = 0;
  check(cublasLtMatmul(handle, product.get(), &alpha, a.data.raw, left.get(), b.data.raw, right.get(), &beta,
                       c.data.raw, result.get(), c.data.raw, result.get(), &method.algo, gpu->workspace,
                       Context::workspace_bytes, gpu->stream),
        "multiply matrices");
  return true;
}

}  // namespace slimgrad::detail::cuda
