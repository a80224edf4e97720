#pragma once

// The ways in which one thread runs a GEMM of few rows, where packing `b` would take as long as using it.

#include <algorithm>

#include "slimgrad/detail/backend/cpu/gemm_methods.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// For few rows, and a `b` with dense rows, which is then read in place.
template <std::floating_point T>
void multiply_unpacked(const Gemm<T>& p, T* panel) {
  constexpr Index wide = tile_columns<T>;
  for (Index j = 0; j < p.columns; j += wide) {
    const bool whole = j + wide <= p.columns || p.columns % Simd<T>::width == 0;
    if (!whole) pack_panel(p.b.from(0, j), p.depth, p.columns - j, panel);
    for (Index i = 0; i < p.rows; i += tile_rows)
      multiply_at<T>(p, i, j, p.a.from(i, 0), whole ? &p.b(0, j) : panel, whole ? p.b.row_stride : wide);
  }
}

/// For few rows, and a `b` that is dense along the depth. It computes the transposed product, which moves `a` and the
/// result but not the far larger `b`.
template <Real S, Real T = Computed<S>>
[[gnu::noinline, gnu::flatten]] void multiply_swapped(const Gemm<S>& p, T* panels) {
  using V = Simd<T>;
  constexpr Index together = Index{8} * tile_rows;  // Whole packets too.
  const Index lanes = round_up(p.rows, V::width);
  const Index pitch = round_up(p.rows, tile_columns<T>);
  T* const sums = panels + pitch * p.depth;
  const Matrix<const S> b = p.b.transposed();
  const Strips<S> strips(b, p.depth, sums + together * pitch);
  pack_panels(p.a.transposed(), p.depth, p.rows, panels);
  for (Index first = 0; first < p.columns; first += together) {
    const Sums<T> block{std::min(together, p.columns - first), lanes, p.depth, {}, {sums, pitch, 1}};
    for (Index i = 0; i < block.rows; i += tile_rows) {
      const Index end = first + std::min(block.rows, i + tile_rows);
      strips.pack(first + i, end);
      for (Index ahead = end; ahead < std::min(p.columns, end + tile_rows); ++ahead)
        prefetch_run(&b(ahead, 0), p.depth);
      for (Index j = 0; j < lanes; j += tile_columns<T>)
        multiply_at<T>(block, i, j, strips.at(first + i, first + i), panels + j * p.depth);
    }
    for (Index i = 0; i < block.rows; i += V::width) {
      const bool whole = i + V::width <= block.rows && p.is_dense();
      for (Index j = 0; j < p.rows; j += V::width) {
        V square[V::width];
        SLIMGRAD_UNROLL(16)
        for (int l = 0; l < V::width; ++l) square[l] = V::load(sums + (i + l) * pitch + j);
        V::transpose(square);
        for (Index l = 0; l < std::min<Index>(V::width, p.rows - j); ++l) {
          V row[1][1] = {{square[l]}};
          T some[V::width];
          square[l].store(some);
          whole ? finish_packets(p, j + l, first + i, row)
                : p.finish(j + l, first + i, some, std::min<Index>(V::width, block.rows - i));
        }
      }
    }
  }
}

/// Packs `b` unless one of the two ways above pays. All three add the same terms in the same order.
template <Real S, Real T = Computed<S>>
void multiply_packed(const Gemm<S>& whole) {
  constexpr Index few = Index{8} * tile_rows;
  const Index idle_lanes = round_up(whole.rows, Simd<T>::width) - whole.rows;
  // Fewer than two packets of sums in a row do not hide the latency of a multiply-add.
  const bool swaps = whole.b.row_stride == 1 && whole.rows > Simd<T>::width && whole.rows <= few && idle_lanes <= 4 &&
                     whole.columns >= 2 * whole.rows;
  // Read in place, it must come as one stream or be found in the second-level cache.
  const bool in_place = std::same_as<S, T> && whole.b.column_stride == 1 && whole.rows <= few / 2 &&
                        (whole.b.row_stride <= 64 || whole.depth * whole.b.row_stride * Index{sizeof(S)} <= 512 << 10);
  if (!swaps && !in_place) return multiply_packed_on<S>(1, whole);
  const Index depth = packed_depth(whole.depth);
  for (Index l = 0; l < whole.depth; l += depth) {
    const Gemm<S> p = whole.terms(l, std::min(whole.depth, l + depth));
    T* const room = reinterpret_cast<T*>(workspace());
    if (swaps) {
      multiply_swapped<S>(p, room);
    } else if constexpr (std::same_as<S, T>) {
      multiply_unpacked<T>(p, room);
    }
  }
}

/// Few rows, with `a` and `b` both dense along the depth: `b` is read once, without packing.
template <Real S, Real T = Computed<S>>
void multiply_by_dots(const Gemm<S>& whole) {
  for (Index l = 0; l < whole.depth; l += dots_depth) {
    const Gemm<S> p = whole.terms(l, std::min(whole.depth, l + dots_depth));
    finish_dots(p, [&]<int Count>(Index i, Index j, T* sums) {
      dot_rows<S, Count>(p.depth, &p.a(i, 0), &p.b(0, j), p.b.column_stride, sums);
    });
  }
}

/// Few rows, with the rows of `b` dense: `b` is read once, without packing.
template <Real S, Real T = Computed<S>>
void multiply_by_rows(const Gemm<S>& whole) {
  constexpr Index most_columns = 2048;

  T* sums = reinterpret_cast<T*>(workspace());
  for (Index j = 0; j < whole.columns; j += most_columns) {
    const Index columns = std::min(most_columns, whole.columns - j);
    for (Index first = 0; first < whole.depth; first += rows_depth) {
      const Gemm<S> p = whole.terms(first, std::min(whole.depth, first + rows_depth));
      std::fill_n(sums, p.rows * columns, T{0});
      for (Index l = 0, count = 0; l < p.depth; l += count) {
        count = l + 4 <= p.depth ? 4 : 1;
        for (Index i = 0; i < p.rows; ++i) {
          if (count == 4) {
            add_rows<S, 4>(columns, &p.a(i, l), p.a.column_stride, &p.b(l, j), p.b.row_stride, sums + i * columns);
          } else {
            add_rows<S, 1>(columns, &p.a(i, l), p.a.column_stride, &p.b(l, j), p.b.row_stride, sums + i * columns);
          }
        }
      }
      for (Index i = 0; i < p.rows; ++i) p.finish(i, j, sums + i * columns, columns);
    }
  }
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
