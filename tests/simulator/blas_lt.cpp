// cuBLASLt's product with a bias. Its method needs the alignment that was promised when it was chosen.

#include <cstring>
#include <cublasLt.h>
#include <map>
#include <optional>

#include "simulator/product.hpp"

namespace {

/// Every descriptor is a table of numbers.
using Table = std::map<int, std::uint64_t>;
enum Field : std::int8_t { Type = -1, Rows = -2, Columns = -3, Leading = -4 };

template <class Handle>
Table& table_of(Handle handle) {
  return *reinterpret_cast<Table*>(handle);
}

template <class Handle>
cublasStatus_t create(Handle* handle, Table defaults) {
  *handle = reinterpret_cast<Handle>(new Table(std::move(defaults)));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &table_of(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(Table& table, int attribute, const void* value, std::size_t bytes, bool is_long) {
  if (!table.contains(attribute) || bytes != (is_long ? 8 : 4)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&(table[attribute] = 0), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// Empty if the shapes do not agree.
std::optional<simulator::Product> product_of(Table& product, Table& a, Table& b, Table& c) {
  const auto matrix = [](Table& layout, bool transposed) {
    return simulator::Matrices{nullptr, static_cast<cudaDataType>(layout[Type]),
                               static_cast<std::int64_t>(layout[Leading]), 0, transposed};
  };
  const bool flips_a = product[CUBLASLT_MATMUL_DESC_TRANSA] != CUBLAS_OP_N;
  const bool flips_b = product[CUBLASLT_MATMUL_DESC_TRANSB] != CUBLAS_OP_N;
  const std::uint64_t depth = a[flips_a ? Rows : Columns];
  if (a[flips_a ? Columns : Rows] != c[Rows] || b[flips_b ? Rows : Columns] != c[Columns] ||
      b[flips_b ? Columns : Rows] != depth)
    return {};
  return simulator::Product{static_cast<std::int64_t>(c[Rows]),
                            static_cast<std::int64_t>(c[Columns]),
                            static_cast<std::int64_t>(depth),
                            1,
                            matrix(a, flips_a),
                            matrix(b, flips_b),
                            matrix(c, false),
                            static_cast<cublasComputeType_t>(product[Type])};
}

}  // namespace

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t columns, std::int64_t leading) {
  return create(layout, {{Type, type}, {Rows, rows}, {Columns, columns}, {Leading, leading}});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t precision,
                                        cudaDataType_t scale) {
  if (scale != (precision == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F)) return CUBLAS_STATUS_INVALID_VALUE;
  return create(product, {{Type, precision},
                          {CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N},
                          {CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N},
                          {CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT},
                          {CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0}});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) {
  return create(wishes, {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0},
                         {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_MASK},
                         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256},
                         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256},
                         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 256},
                         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256}});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy(product); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) { return destroy(wishes); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  return set(table_of(product), attribute, value, bytes, attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    std::size_t bytes) {
  return set(table_of(wishes), attribute, value, bytes, attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

/// It finds no method for a result of one row, so that the fallback is tested too.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t described,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t methods[], int* found) {
  const auto product = product_of(table_of(described), table_of(a), table_of(b), table_of(d));
  if (!product || product->check() != CUBLAS_STATUS_SUCCESS || table_of(c) != table_of(d) || wanted < 1) {
    simulator::fault("cuBLASLt was given an invalid product");
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  *found = product->m > 1 ? 1 : 0;
  for (int i = 0; i < 4; ++i)
    methods[0].algo.data[i] = table_of(wishes)[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
  methods[0].algo.data[4] = table_of(wishes)[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES];
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t described, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* method, void* workspace, std::size_t workspace_bytes,
                              cudaStream_t stream) {
  auto product = product_of(table_of(described), table_of(a_layout), table_of(b_layout), table_of(d_layout));
  bool is_valid = c == d && workspace_bytes >= method->data[4] && simulator::is_aligned(workspace, 256);
  const void* const operands[] = {a, b, c, d};
  for (int i = 0; i < 4; ++i) is_valid = is_valid && simulator::is_aligned(operands[i], method->data[i]);
  if (!product || !is_valid) return CUBLAS_STATUS_INVALID_VALUE;
  product->a.data = a;
  product->b.data = b;
  product->c.data = d;
  if (table_of(described)[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS)
    product->bias = std::bit_cast<const void*>(table_of(described)[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
  return product->start(stream, alpha, beta);
}
