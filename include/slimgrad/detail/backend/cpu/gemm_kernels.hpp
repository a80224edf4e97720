#pragma once

#include <algorithm>
#include <cstring>

#include "slimgrad/detail/backend/cpu/gemm_tile.hpp"

// The register-level pieces of GEMM beside the tile kernel: packing, and kernels for thin matrices.

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// Copies `depth` x `columns` of `b` into one panel of `depth` x tile_columns, padded with zeros to whole packets.
template <Real S, std::same_as<Computed<S>> T>
[[gnu::noinline, gnu::flatten]] void pack_panel(Matrix<const S> b, Index depth, Index columns, T* panel) {
  using V = Simd<T>;
  constexpr Index wide = tile_columns<T>;
  Index done = 0;
  const Index whole = columns / V::width * V::width;
  if (whole == columns && b.row_stride == 1) {
    for (; done + V::width <= depth; done += V::width) {
      for (Index first = 0; first < columns; first += V::width) {
        V::transpose_square(b.data + done + first * b.column_stride, b.column_stride, panel + done * wide + first,
                            wide);
      }
    }
  }
  for (; done < depth && b.column_stride == 1; ++done) {
    upcast_dense(&b(done, 0), whole, panel + done * wide);
    if (whole < columns) V::load_first(&b(done, whole), columns - whole).store(panel + done * wide + whole);
  }
  for (; done < depth; ++done) {
    if (whole < columns) V(0).store(panel + done * wide + whole);
    for (Index j = 0; j < columns; ++j) panel[done * wide + j] = b(done, j);
  }
}

/// Copies `depth` x `columns` of `b` into consecutive panels, reading along whichever axis is dense.
template <Real S, std::same_as<Computed<S>> T>
void pack_panels(Matrix<const S> b, Index depth, Index columns, T* panels) {
  constexpr Index wide = tile_columns<T>;
  const Index whole = b.column_stride == 1 ? columns / wide * wide : 0;
  for (Index first = 0; first < depth; first += 8) {
    for (Index j = 0; j < whole; j += wide) {
      for (Index l = first; l < std::min(depth, first + 8); ++l) {
        if (l + 8 < depth) prefetch_run(&b(l + 8, j), wide);

        upcast_dense(&b(l, j), wide, panels + j * depth + l * wide);
      }
    }
  }
  for (Index j = whole; j < columns; j += wide) {
    pack_panel(b.from(0, j), depth, std::min(wide, columns - j), panels + j * depth);
  }
}

/// Copies `rows` x `depth` of `a` into consecutive strips of `depth` x tile_rows.
template <Real S, std::same_as<Computed<S>> T>
[[gnu::noinline]] void pack_strips(Matrix<const S> a, Index rows, Index depth, T* strips) {
  const Index whole = a.row_stride == 1 ? rows / tile_rows * tile_rows : 0;
  for (Index l = 0; l < depth; ++l) {
    const S* from = &a(0, l);
    T* to = strips + l * tile_rows;
    if (whole > 0 && l + 8 < depth) prefetch_run(&a(0, l + 8), whole);
    for (Index i = 0; i < whole; i += tile_rows) {
      if constexpr (std::same_as<S, T>) {
        std::memcpy(to + i * depth, from + i, tile_rows * sizeof(T));
      } else {
        std::copy_n(from + i, tile_rows, to + i * depth);
      }
    }
    for (Index i = whole; i < rows; ++i) to[i / tile_rows * tile_rows * depth + i % tile_rows] = a(i, l);
  }
}

/// The left operand as the tile kernel reads it: in place if it is of the Computed type and has dense rows or short
/// columns, or else packed in `room`.
template <Real S>
class Strips {
 public:
  using T = Computed<S>;

  Strips(Matrix<const S> a, Index depth, T* room) : a_(a), depth_(depth), room_(room) {}

  void pack(Index first, Index end) const {
    if (is_spread()) return pack_strips(a_.from(first, 0), end - first, depth_, room_);
    if constexpr (!std::same_as<S, T>) {
      for (Index i = first; i < end; ++i)
        upcast_run<T>(&a_(i, 0), depth_, a_.column_stride, room_ + (i - first) * depth_);
    }
  }

  /// The strip that starts at `row`, when the last `pack` was from `first`.
  [[nodiscard]] Matrix<const T> at(Index first, Index row) const {
    const T* packed = room_ + (row - first) * depth_;
    if (is_spread()) return {packed, 1, tile_rows};
    if constexpr (std::same_as<S, T>) return a_.from(row, 0);
    return {packed, depth_, 1};
  }

 private:
  [[nodiscard]] bool is_spread() const { return a_.column_stride > (std::same_as<S, T> ? 32 : 1); }

  Matrix<const S> a_;
  Index depth_;
  T* room_;
};

/// How many bytes beyond the rows in use a thin product asks for. The hardware's prefetcher stops at the end of each
/// page.
inline constexpr Index prefetch_distance = 4096;

/// The dot products of one dense row with `Count` others.
template <Real S, int Count, std::same_as<Computed<S>> T>
SLIMGRAD_HOST_FN void dot_rows(Index depth, const S* row, const S* others, Index stride, T* results) {
  using V = Simd<T>;
  V sums[Count][2];
  SLIMGRAD_UNROLL(4)
  for (int j = 0; j < Count; ++j) sums[j][0] = sums[j][1] = V(0);
  Index l = 0;
  constexpr Index step = 2 * V::width * Count * sizeof(S);
  // Rows that lie end to end are prefetched as one run.
  const char* ahead = reinterpret_cast<const char*>(others + Count * stride) + prefetch_distance;
  for (; l + 2 * V::width <= depth; l += 2 * V::width, ahead += step) {
    SLIMGRAD_UNROLL(8)
    for (int at = 0; at < step; at += 64)
      SLIMGRAD_PREFETCH(stride == depth ? ahead + at : reinterpret_cast<const char*>(row));
    SLIMGRAD_UNROLL(4)
    for (int j = 0; j < Count; ++j) {
      sums[j][0] = fma(V::load(row + l), V::load(others + j * stride + l), sums[j][0]);
      sums[j][1] = fma(V::load(row + l + V::width), V::load(others + j * stride + l + V::width), sums[j][1]);
    }
  }
  SLIMGRAD_UNROLL(4)
  for (int j = 0; j < Count; ++j) results[j] = (sums[j][0] + sums[j][1]).total();
  for (; l < depth; ++l) {
    SLIMGRAD_UNROLL(4)
    for (int j = 0; j < Count; ++j) results[j] += row[l] * others[j * stride + l];
  }
}

/// Adds `Count` dense rows, each times its factor, to `sums`.
template <Real S, int Count, std::same_as<Computed<S>> T>
SLIMGRAD_HOST_FN void add_rows(Index columns, const S* factors, Index step, const S* rows, Index stride, T* sums) {
  using V = Simd<T>;
  V scales[Count];
  SLIMGRAD_UNROLL(4)
  for (int l = 0; l < Count; ++l) scales[l] = V(factors[l * step]);
  Index j = 0;
  for (; j + V::width <= columns; j += V::width) {
    V sum = V::load(sums + j);
    SLIMGRAD_UNROLL(4)
    for (int l = 0; l < Count; ++l) sum = fma(scales[l], V::load(rows + l * stride + j), sum);
    sum.store(sums + j);
  }
  for (int l = 0; l < Count; ++l) {
    for (Index tail = j; tail < columns; ++tail) sums[tail] += factors[l * step] * rows[l * stride + tail];
  }
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
