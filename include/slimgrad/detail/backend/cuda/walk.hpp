#pragma once

// The two simple shapes of kernel: a thread for each position, and a group of threads for each row.

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>

#include "slimgrad/detail/backend/cuda/divisor.hpp"
#include "slimgrad/detail/backend/cuda/exchange.hpp"
#include "slimgrad/detail/backend/cuda/pack.hpp"

namespace slimgrad::detail::cuda {

/// The row-major positions of a shape, as offsets in several layouts that broadcast to it.
template <int Count>
struct Walk {
  int rank;
  Index size;
  Divisor lengths[max_rank] = {};
  Index strides[Count][max_rank] = {};

  Walk(const Shape& shape, const Layout (&layouts)[Count]) : rank(shape.rank()), size(shape.elements()) {
    for (int axis = 0; axis < rank; ++axis) {
      lengths[axis] = Divisor(shape[axis]);
      for (int i = 0; i < Count; ++i) strides[i][axis] = layouts[i].broadcast_stride(axis, rank);
    }
  }

  __device__ __forceinline__ void locate(Index index, Index (&offsets)[Count]) const {
    for (Index& offset : offsets) offset = 0;
    SLIMGRAD_KEEP_ROLLED
    for (int axis = rank - 1; axis >= 0; --axis) {
      const Index rest = lengths[axis].divide(index);
      for (int i = 0; i < Count; ++i) offsets[i] += (index - rest * lengths[axis].value) * strides[i][axis];
      index = rest;
    }
  }
};

/// A layout whose offset is the position along one axis, times `step`.
inline Layout counting(const Shape& shape, int axis, Index step = 1) {
  Layout layout(shape);
  layout.strides = {};
  layout.strides[axis] = step;
  return layout;
}

/// The least power of two that is at least `count`.
inline Index power_above(Index count) { return static_cast<Index>(std::bit_ceil<std::uint64_t>(count)); }

/// The threads of a block, for work that could use that many.
inline int block_size(Index wanted) {
  return static_cast<int>(std::clamp<Index>(power_above(wanted), warp_size, most_threads));
}

template <int Count, std::copy_constructible Visit>
__global__ void __launch_bounds__(most_threads)
    walk_kernel(const __grid_constant__ Walk<Count> walk, const __grid_constant__ Visit visit) {
  for (Index i = Index{blockIdx.x} * blockDim.x + threadIdx.x; i < walk.size; i += Index{gridDim.x} * blockDim.x) {
    Index offsets[Count];
    walk.locate(i, offsets);
    visit(offsets);
  }
}

/// Calls `visit(offsets)` for each position, in any order.
template <int Count, std::copy_constructible Visit>
void for_each_position(const Shape& shape, const Layout (&layouts)[Count], const Visit& visit) {
  const Walk<Count> walk(shape, layouts);
  const int threads = block_size(walk.size);
  launch(walk_kernel<Count, Visit>, ceil_div(walk.size, threads), 1, threads, walk, visit);
}

/// One thread's share of a row. A group that is beyond the last row has one of no length.
struct Row {
  Index length;
  int member;
  int group;

  [[nodiscard]] __device__ bool leads() const { return member == 0 && length > 0; }

  /// Calls `visit(first column, size)` for each of this thread's packs.
  template <int Width, std::copy_constructible Visit>
  __device__ __forceinline__ void for_each_pack(Visit visit) const {
    for (Index at = Index{member} * Width; at < length; at += Index{group} * Width)
      visit(at, pack_size<Width>(length - at));
  }

  /// Every thread of the group gets the same result. All of the block must call it.
  template <Real T, std::copy_constructible Merge>
  __device__ __forceinline__ T merged(T value, Merge merge) const {
    for (int distance = 1; distance < group; distance *= 2) value = merge(value, exchange(value, distance));
    return value;
  }

  template <Real T>
  [[nodiscard]] __device__ __forceinline__ T total(T value) const {
    return merged(value, [](T a, T b) { return a + b; });
  }
};

template <int Count, std::copy_constructible Visit>
__global__ void __launch_bounds__(most_threads) row_kernel(const __grid_constant__ Walk<Count> rows, Index length,
                                                           int group_bits, const __grid_constant__ Visit visit) {
  const int group = 1 << group_bits;
  const Index per_block = blockDim.x >> group_bits;
  for (Index first = blockIdx.x * per_block; first < rows.size; first += gridDim.x * per_block) {
    const Index row = first + (threadIdx.x >> group_bits);
    Index offsets[Count];
    rows.locate(row < rows.size ? row : first, offsets);
    visit(Row{row < rows.size ? length : 0, static_cast<int>(threadIdx.x) & (group - 1), group}, offsets);
  }
}

/// Calls `visit(row, offsets of its start)` on a group of threads for each row of the last axis.
template <int Count, std::copy_constructible Visit>
void for_each_row(const Shape& shape, const Layout (&layouts)[Count], const Visit& visit) {
  Walk<Count> rows(with_length(shape, -1, 1), layouts);
  --rows.rank;  // Its last axis has one position.
  const auto group = static_cast<int>(std::min<Index>(power_above(ceil_div(shape[-1], 32)), most_threads));
  const int threads = block_size(rows.size * group);
  launch(row_kernel<Count, Visit>, ceil_div(rows.size, threads / group), 1, threads, rows, shape[-1],
         std::countr_zero<unsigned>(group), visit);
}

}  // namespace slimgrad::detail::cuda
