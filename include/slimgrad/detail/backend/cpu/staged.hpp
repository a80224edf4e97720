#pragma once

// Small matrices that a fused kernel keeps in scratch. Their rows are dense, and padded with zeros to whole packets.

#include <algorithm>

#include "slimgrad/detail/backend/cpu/gemm_tile.hpp"
#include "slimgrad/detail/backend/operands.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// With `Pairs`, products are of bfloat16s, two to an element. Without it, pairing changes nothing.
template <std::same_as<float> T, bool Pairs>
struct StagedMatrices {
  using V = Simd<T>;
  static constexpr Index wide = tile_columns<T>;
  static constexpr Index ahead = 12;  // Rows that are prefetched.
  static constexpr Index terms = Pairs ? 2 : 1;

  /// Copies rows, and pads each to whole packets. A row whose label is 0 becomes zeros, because a weight of 0 would not
  /// hide a NaN there.
  [[gnu::noinline]] static void stage(const Region<const T>& from, Index first, Index count, const T* labels,
                                      const Matrix<T>& to) {
    const Index columns = from.shape()[1];
    for (Index i = 0; i < round_up(count, V::width); ++i) {
      const Index shown = i < count && (labels == nullptr || labels[i] != 0) ? columns : 0;
      if (i + ahead < count && from.stride(1) == 1)
        prefetch_run(from.data() + (first + i + ahead) * from.stride(0), columns);
      if (shown > 0) load_run(from.data() + (first + i) * from.stride(0), shown, from.stride(1), &to(i, 0));
      std::fill(&to(i, shown), &to(i, round_up(columns, V::width)), T{0});
    }
  }

  static void load_run(Address<const T> from, Index count, Index step, T* to) {
    step == 1 && from.type == Type::Float ? upcast_dense(from.as(), count, to) : upcast_run<T>(from, count, step, to);
  }

  static void store_run(const T* from, Index count, Address<T> to, Index step) {
    if (step == 1 && to.type == Type::Float) return upcast_dense(from, count, to.as());
    round_run<T>(from, static_cast<int>(count), to, step);
  }

  [[gnu::noinline]] static void add_rows_to(const Matrix<T>& rows, const Region<T>& to, Index first, Index count) {
    constexpr Index most = 128;
    T sums[most] = {};
    for (Index i = 0; i < count; ++i) {
      if (i + ahead < count && to.stride(1) == 1)
        prefetch_run<T>(to.data() + (first + i + ahead) * to.stride(0), to.shape()[1]);
      for (Index j = 0; j < to.shape()[1]; j += most) {
        const Index length = std::min(most, to.shape()[1] - j);
        const Address<T> run = to.data() + ((first + i) * to.stride(0) + j * to.stride(1));
        load_run(run, length, to.stride(1), sums);
        for (Index l = 0; l < length; l += V::width) (V::load(sums + l) + V::load(&rows(i, j + l))).store(sums + l);
        store_run(sums, length, run, to.stride(1));
      }
    }
  }

  /// It moves whole packets both ways.
  [[gnu::noinline, gnu::flatten]] static void transpose(const Matrix<T> from, Index rows, Index columns,
                                                        const Matrix<T> to) {
    for (Index i = 0; i < rows; i += V::width) {
      for (Index j = 0; j < columns; j += V::width) {
        V::transpose_square(from.data + i * from.row_stride + j, from.row_stride, to.data + j * to.row_stride + i,
                            to.row_stride);
      }
    }
  }

  /// Makes each two neighbouring rows one, at half their number in `to`, which may be `from`. It returns where they
  /// are.
  [[gnu::noinline]] static Matrix<T> pair_rows(const Matrix<T> from, Range rows, Index columns, const Matrix<T> to) {
    if constexpr (Pairs) {
      for (Index i = rows.begin; i < rows.end; i += 2) {
        const T* const row = from.data + i * from.row_stride;
        for (Index j = 0; j < columns; j += V::width)
          as_pairs(V::load(row + j), V::load(row + from.row_stride + j)).store(to.data + i / 2 * to.row_stride + j);
      }
    }
    return Pairs ? to : from;
  }

  /// Makes each two neighbouring columns one, in place.
  [[gnu::noinline]] static void pair_columns(const Matrix<T> matrix, Range rows, Index columns) {
    if constexpr (Pairs) {
      for (Index i = rows.begin; i < rows.end; ++i) {
        T* const row = matrix.data + i * matrix.row_stride;
        for (Index j = 0; j < columns; j += V::width)
          V::load(row + j).store_normal(reinterpret_cast<bfloat16*>(row) + j);
      }
    }
  }

  /// c = a * b, or c += a * b, for a `b` and a `c` with dense rows of whole packets. Both operands are paired along the
  /// depth.
  [[gnu::noinline]] static void multiply(Index rows, Index columns, Index depth, const Matrix<T>& a, const Matrix<T>& b,
                                         const Matrix<T>& c, bool adds) {
    const Sums<T> sums{rows, columns, ceil_div(depth, terms), adds ? c.constant() : Matrix<const T>{}, c};
    for (Index j = 0; j < columns; j += wide) {
      for (Index i = 0; i < rows; i += tile_rows)
        multiply_at<T, Pairs>(sums, i, j, a.from(i, 0).constant(), b.data + j, b.row_stride);
    }
  }
};

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
