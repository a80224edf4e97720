#pragma once

#include <atomic>
#include <cublas_v2.h>
#include <optional>
#include <utility>

#include "slimgrad/detail/backend/cuda/map.hpp"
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

/// A strided batch of matrices.
template <class T>
struct Matrices {
  Address<T> data;
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;
  Index batch_stride = 0;

  static Matrices of(const Region<T>& view) {
    return {view.data(), view.shape()[-2], view.shape()[-1], view.stride(-2), view.stride(-1)};
  }

  [[nodiscard]] Matrices transposed() const { return {data, columns, rows, column_stride, row_stride, batch_stride}; }

  /// The leading dimension, if each column is dense as cuBLAS wants it.
  [[nodiscard]] std::optional<Index> leading() const {
    const Index distance = columns == 1 ? rows : column_stride;
    return (rows == 1 || row_stride == 1) && distance >= rows ? std::optional(distance) : std::nullopt;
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

/// Returns false if cuBLAS cannot describe an operand, because neither its rows nor its columns are dense.
template <Real T>
bool multiply_with_blas(const Matrices<const T>& a, const Matrices<const T>& b, const Matrices<T>& c, Index count,
                        bool add) {
  const std::optional<Index> lda = a.leading() ? a.leading() : a.transposed().leading();
  const std::optional<Index> ldb = b.leading() ? b.leading() : b.transposed().leading();
  const std::optional<Index> ldc = c.leading();
  if (!lda || !ldb || !ldc) return false;

  constexpr bool single = std::same_as<T, float>;
  const auto blas_type = [](Type type) {
    return type == Type::Bfloat16 ? CUDA_R_16BF : single ? CUDA_R_32F : CUDA_R_64F;
  };
  const cudaDataType type = blas_type(a.data.type);
  const cudaDataType c_type = blas_type(c.data.type);
  const cublasComputeType_t precision = !single                                      ? CUBLAS_COMPUTE_64F
                                        : settings().uses_tf32 && type == CUDA_R_32F ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                                     : CUBLAS_COMPUTE_32F;
  const cublasOperation_t op_a = a.leading() ? CUBLAS_OP_N : CUBLAS_OP_T;
  const cublasOperation_t op_b = b.leading() ? CUBLAS_OP_N : CUBLAS_OP_T;
  const T alpha = 1;
  const T beta = add ? 1 : 0;  // With 0, what `c` holds is not read.
  const ContextLock gpu;
  check(count == 1
            ? cublasGemmEx_64(blas(gpu), op_a, op_b, c.rows, c.columns, a.columns, &alpha, a.data.raw, type, *lda,
                              b.data.raw, type, *ldb, &beta, c.data.raw, c_type, *ldc, precision, CUBLAS_GEMM_DEFAULT)
            : cublasGemmStridedBatchedEx_64(blas(gpu), op_a, op_b, c.rows, c.columns, a.columns, &alpha, a.data.raw,
                                            type, *lda, a.batch_stride, b.data.raw, type, *ldb, b.batch_stride, &beta,
                                            c.data.raw, c_type, *ldc, c.batch_stride, count, precision,
                                            CUBLAS_GEMM_DEFAULT),
        "multiply matrices");
  return true;
}

template <Real T>
void multiply(const Matrices<const T>& a, const Matrices<const T>& b, const Matrices<T>& c, Index count, bool add) {
  // A row-major result is the column-major product of the transposes, in the other order.
  if (multiply_with_blas(a, b, c, count, add)) return;
  if (multiply_with_blas(b.transposed(), a.transposed(), c.transposed(), count, add)) return;
  for (Index batch = 0; batch < count; ++batch) {
    const Source<T> factors[] = {a.spread(batch, 2), b.spread(batch, 0)};
    const Target<T> sum(c.spread(batch, 1), add ? Write::Add : Write::Assign);
    map<2, 1>(Times{}, {c.rows, a.columns, c.columns}, factors, &sum);
  }
}

/// One call covers a run of batch axes that every operand crosses with one stride. cuBLAS's manual forbids a stride of
/// 0, so an axis along which an operand broadcasts takes a call for each position.
template <Real T>
void gemm(const Region<const T>& a, const Region<const T>& b, const Target<T>& c, const Region<const T>& bias) {
  if (c.view.size() == 0) return;
  const Shape own = drop_last(c.view.shape(), 2);
  Shape batch = broadcast("matmul", broadcast("matmul", drop_last(a.shape(), 2), drop_last(b.shape(), 2)), own);
  const bool empty = batch.elements() == 0 || a.shape()[-1] == 0;
  const bool starts = c.write == Write::Assign && (bias || empty || batch.elements() != own.elements());
  if (starts) {
    const Source<T> start = bias ? Source<T>(bias) : Source<T>(0);
    map<1, 1>(Identity{}, c.view.shape(), &start, &c);
  }
  if (empty) return;

  const Layout* layouts[] = {&a.layout(), &b.layout(), &c.view.layout()};
  Strides strides[3] = {};
  Index steps[3] = {};
  Index count = 1;
  for (int axis = batch.rank() - 1; axis >= 0; --axis) {
    bool joins = true;
    for (int i = 0; i < 3; ++i) {
      strides[i][axis] = layouts[i]->broadcast_stride(axis, batch.rank() + 2);
      if (count == 1) steps[i] = strides[i][axis];
      joins = joins && strides[i][axis] == steps[i] * count;
    }
    if (joins && steps[0] != 0 && steps[1] != 0 && steps[2] != 0) count *= std::exchange(batch[axis], 1);
  }

  Odometer at(batch);
  const auto placed = [&]<class U>(const Region<U>& view, int i) {
    Matrices<U> matrices = Matrices<U>::of(view);
    matrices.data = matrices.data + at.offset(strides[i]);
    matrices.batch_stride = steps[i];
    return matrices;
  };
  for (Index left = batch.elements(); left > 0; --left, at.advance()) {
    multiply<T>(placed(a, 0), placed(b, 1), placed(c.view, 2), count, starts || c.write == Write::Add);
  }
}

}  // namespace slimgrad::detail::cuda
