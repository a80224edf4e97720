#pragma once

// A matrix product as plain loops, with the checks that cuBLAS's and cuBLASLt's manuals share.

#include <bit>
#include <cstdint>
#include <cublas_v2.h>
#include <slimgrad/detail/core/bfloat16.hpp>
#include <vector>

#include "simulator/machine.hpp"

namespace simulator {

/// Column-major.
struct Matrices {
  const void* data;
  cudaDataType type;
  std::int64_t leading;
  std::int64_t batch_stride = 0;
  bool transposed = false;
  bool is_list = false;  // `data` then holds a pointer to each matrix.

  [[nodiscard]] Matrices at(std::int64_t batch) const {
    const std::int64_t size = type == CUDA_R_16BF ? 2 : type == CUDA_R_32F ? 4 : 8;
    const void* const start = is_list ? static_cast<const void* const*>(data)[batch]
                                      : static_cast<const char*>(data) + batch * batch_stride * size;
    if (is_list && !is_aligned(start)) fault("misaligned: a matrix in a list");
    return {start, type, leading, 0, transposed};
  }

  template <class T>
  [[nodiscard]] T get(std::int64_t row, std::int64_t column) const {
    const std::int64_t i = transposed ? column + row * leading : row + column * leading;
    return type == CUDA_R_16BF ? static_cast<T>(static_cast<const slimgrad::bfloat16*>(data)[i])
                               : static_cast<const T*>(data)[i];
  }

  template <class T>
  void set(std::int64_t row, std::int64_t column, T value) const {
    if (type == CUDA_R_16BF) static_cast<slimgrad::bfloat16*>(const_cast<void*>(data))[row + column * leading] = value;
    if (type != CUDA_R_16BF) static_cast<T*>(const_cast<void*>(data))[row + column * leading] = value;
  }

  template <class T>
  [[nodiscard]] std::vector<T> dense(std::int64_t rows, std::int64_t columns, bool tf32) const {
    std::vector<T> values(rows * columns);
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < rows; ++i) {
        T& value = values[i + j * rows] = get<T>(i, j);
        if (tf32)
          value = std::bit_cast<float>((std::bit_cast<std::uint32_t>(static_cast<float>(value)) + 0x1000) & ~0x1FFFU);
      }
    }
    return values;
  }
};

struct Product {
  std::int64_t m, n, k, count;
  Matrices a, b, c;
  cublasComputeType_t precision;
  const void* bias = nullptr;  // It has the type of `c`, and an element for each row.

  [[nodiscard]] bool is_single() const { return precision != CUBLAS_COMPUTE_64F; }

  [[nodiscard]] cublasStatus_t check() const {
    if (std::min({m, n, k, count}) < 0 || std::min({a.leading, b.leading, c.leading}) < 1 ||
        a.leading < (a.transposed ? k : m) || b.leading < (b.transposed ? n : k) || c.leading < m) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    const cudaDataType type = is_single() ? CUDA_R_32F : CUDA_R_64F;
    const bool narrow = a.type == CUDA_R_16BF && precision == CUBLAS_COMPUTE_32F;
    if (a.type != b.type || (a.type != type && !narrow) || (c.type != type && c.type != a.type))
      return CUBLAS_STATUS_NOT_SUPPORTED;
    const bool repeats = a.batch_stride == 0 || b.batch_stride == 0 || c.batch_stride == 0;
    return count > 1 && !c.is_list && repeats ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
  }

  cublasStatus_t start(cudaStream_t stream, const void* alpha, const void* beta) const {
    if (const cublasStatus_t status = check(); status != CUBLAS_STATUS_SUCCESS) return status;
    const std::lock_guard lock(mutex);
    ++counts.products;
    counts.float_products += a.type == CUDA_R_32F ? 1 : 0;
    const auto queue = [&]<class T>(T) {
      return enqueue(stream, [*this, first = *static_cast<const T*>(alpha), second = *static_cast<const T*>(beta)] {
        run(first, second);
      });
    };
    return (is_single() ? queue(0.0F) : queue(0.0)) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                                   : CUBLAS_STATUS_EXECUTION_FAILED;
  }

  template <class T>
  void run(T alpha, T beta) const {
    const bool tf32 = precision == CUBLAS_COMPUTE_32F_FAST_TF32;
    for (std::int64_t batch = 0; batch < count; ++batch) {
      const std::vector<T> left = a.at(batch).dense<T>(m, k, tf32);
      const std::vector<T> right = b.at(batch).dense<T>(k, n, tf32);
      const Matrices to = c.at(batch);
      for (std::int64_t j = 0; j < n; ++j) {
        std::vector<T> sums(m);
        for (std::int64_t l = 0; l < k; ++l) {
          for (std::int64_t i = 0; i < m; ++i) sums[i] += left[i + l * m] * right[l + j * k];
        }
        for (std::int64_t i = 0; i < m; ++i) {
          const T first = bias != nullptr ? Matrices{bias, c.type, m}.get<T>(i, 0) : 0;
          to.set<T>(i, j, alpha * sums[i] + (beta == 0 ? first : first + beta * to.get<T>(i, j)));
        }
      }
    }
  }
};

}  // namespace simulator
