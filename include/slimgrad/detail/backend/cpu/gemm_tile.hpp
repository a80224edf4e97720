#pragma once

// The tile kernel (microkernel) that every large product is made of, and where its sums go.

#include <algorithm>

#include "slimgrad/detail/backend/cpu/bfloat16_dots.hpp"
#include "slimgrad/detail/backend/cpu/low_precision.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

template <class T>
struct Matrix {
  T* data;
  Index row_stride;
  Index column_stride;

  [[nodiscard]] T& operator()(Index row, Index column) const { return data[row * row_stride + column * column_stride]; }
  [[nodiscard]] Matrix<const T> constant() const { return {data, row_stride, column_stride}; }
  [[nodiscard]] Matrix transposed() const { return {data, column_stride, row_stride}; }

  [[nodiscard]] Matrix from(Index row, Index column) const {
    return {data ? &(*this)(row, column) : nullptr, row_stride, column_stride};
  }
};

/// A result in bfloat16, and what is added to it before it is rounded.
struct Rounded {
  Matrix<const bfloat16> start{};
  Matrix<bfloat16> c{};

  explicit operator bool() const { return c.data != nullptr; }
  [[nodiscard]] Rounded transposed() const { return {start.transposed(), c.transposed()}; }
  [[nodiscard]] Rounded from(Index row, Index column) const { return {start.from(row, column), c.from(row, column)}; }
};

/// c = start + sums of `depth` terms, where `start` is null, `c` itself, or a bias that repeats along one axis. If
/// these are the last terms of a bfloat16 result, they go to `rounded` and not to `c`.
template <Real T>
struct Sums {
  Index rows;
  Index columns;
  Index depth;
  Matrix<const T> start;
  Matrix<T> c;
  Rounded rounded{};

  /// Whether packets can be loaded and stored along the rows.
  [[nodiscard]] bool is_dense() const {
    const auto dense = [](const auto& matrix) { return matrix.data == nullptr || matrix.column_stride == 1; };
    return dense(start) && dense(c) && dense(rounded.start) && dense(rounded.c);
  }

  [[gnu::noinline]] void finish(Index row, Index column, const T* sums, Index count) const {
    if (is_dense()) return finish_dense(row, column, sums, count);
    for (Index j = column; j < column + count; ++j, ++sums) {
      const T sum = start.data ? T(start(row, j) + *sums) : *sums;
      if (rounded) {
        rounded.c(row, j) =
            rounded.start.data ? static_cast<float>(sum) + rounded.start(row, j) : static_cast<float>(sum);
      } else {
        c(row, j) = sum;
      }
    }
  }

  SLIMGRAD_HOST_FN void finish_dense(Index row, Index column, const T* sums, Index count) const {
    using V = Simd<T>;
    const auto finish_packet = [&](Index j, auto load, auto store) {
      V sum = load(sums + j);
      if (start.data) sum += load(&start(row, column + j));
      if constexpr (std::same_as<T, float>) {
        if (rounded.start.data) sum += load(&rounded.start(row, column + j));
        if (rounded) return store(sum, &rounded.c(row, column + j));
      }
      store(sum, &c(row, column + j));
    };
    Index j = 0;
    for (; j + V::width <= count; j += V::width)
      finish_packet(j, [](const auto* from) { return V::load(from); }, [](V sum, auto* to) { sum.store(to); });
    if (const Index rest = count - j; rest > 0) {
      finish_packet(
          j, [&](const auto* from) { return V::load_first(from, rest); },
          [&](V sum, auto* to) { sum.store_first(to, rest); });
    }
  }
};

/// `Sums::finish` for rows of whole packets, which must be dense.
template <Real T, int Rows, int Packets>
SLIMGRAD_HOST_FN void finish_packets(const Sums<T>& p, Index row, Index column, Simd<T> (&sums)[Rows][Packets]) {
  using V = Simd<T>;
  const auto for_each = [&](const auto& matrix, auto visit) {
    auto* first = matrix.data + row * matrix.row_stride + column;
    const Index step = matrix.row_stride;
    SLIMGRAD_UNROLL(16)
    for (int i = 0; i < Rows; ++i, first += step) {
      SLIMGRAD_UNROLL(4)
      for (int j = 0; j < Packets; ++j) visit(sums[i][j], first + j * V::width);
    }
  };
  const auto add = [](V& sum, const auto* from) { sum += V::load(from); };
  const auto store = [](const V& sum, auto* to) { sum.store(to); };
  if (p.start.data) for_each(p.start, add);
  if constexpr (std::same_as<T, float>) {
    if (p.rounded.start.data) for_each(p.rounded.start, add);
    if (p.rounded) return for_each(p.rounded.c, store);
  }
  for_each(p.c, store);
}

inline constexpr int tile_rows = 6;
inline constexpr int tile_packets = vector_registers / 8;

template <Real T>
inline constexpr Index tile_columns = Index{tile_packets} * Simd<T>::width;

/// Asks for the cache lines of a tile that will be read or written when its sums are complete.
template <int Rows, Index Columns, class T>
SLIMGRAD_HOST_FN void prefetch_tile(const Matrix<T>& matrix, Index row, Index column) {
  const T* first = matrix.data + row * matrix.row_stride + column;
  SLIMGRAD_UNROLL(8)
  for (int i = 0; i < Rows; ++i, first += matrix.row_stride) {
    SLIMGRAD_UNROLL(4)
    for (Index j = 0; j < Columns; j += 64 / sizeof(T)) SLIMGRAD_PREFETCH(first + j, 1);
    SLIMGRAD_PREFETCH(first + Columns - 1, 1);
  }
}

/// The tile of `p` at (row, column), from a * panel. Its sums stay in registers. The rows of `p` are dense, and those
/// of the panel are `pitch` apart. With `Pairs`, each element of the operands is the bits of two bfloat16s.
template <Real T, int Rows, bool Pairs, int Packets = tile_packets>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const Sums<T>& p, Index row, Index column, const Matrix<const T>& a,
                                                   const T* panel, Index pitch) {
  using V = Simd<T>;
  if (p.rounded) prefetch_tile<Rows, Packets * V::width>(p.rounded.c, row, column);
  if (p.c.data) prefetch_tile<Rows, Packets * V::width>(p.c, row, column);
  V sums[Rows][Packets];
  SLIMGRAD_UNROLL(8)
  for (int i = 0; i < Rows; ++i) {
    SLIMGRAD_UNROLL(4)
    for (int j = 0; j < Packets; ++j) sums[i][j] = V(0);
  }
  const Index depth = p.depth;
  const T* left = a.data;
  const Index row_stride = a.row_stride;
  const Index step = a.column_stride;
  SLIMGRAD_UNROLL(2)
  for (Index l = 0; l < depth; ++l, left += step, panel += pitch) {
    SLIMGRAD_UNROLL(8)
    for (int i = 0; i < Rows; ++i) {
      const V factor(left[i * row_stride]);
      SLIMGRAD_UNROLL(4)
      for (int j = 0; j < Packets; ++j) {
        if constexpr (Pairs) {
          sums[i][j] = dot_pairs(factor, V::load(panel + j * V::width), sums[i][j]);
        } else {
          sums[i][j] = fma(factor, V::load(panel + j * V::width), sums[i][j]);
        }
      }
      SLIMGRAD_KEEP_ORDER();
    }
  }
  finish_packets(p, row, column, sums);
}

/// The narrowest kernel that covers `packets`.
template <Real T, int Rows, bool Pairs, int Packets = tile_packets>
constexpr auto tile_kernel(Index packets) {
  if constexpr (Packets > 1) {
    if (packets < Packets) return tile_kernel<T, Rows, Pairs, Packets - 1>(packets);
  }
  return multiply_tile<T, Rows, Pairs, Packets>;
}

template <Real T, bool Pairs>
[[gnu::noinline]] void multiply_edge(const Sums<T>& p, Index first, Index j, const Matrix<const T>& a, const T* panel,
                                     Index pitch) {
  constexpr Index wide = tile_columns<T>;
  const Index end = std::min(p.rows, first + tile_rows);
  const Index columns = std::min(wide, p.columns - j);
  const Index packets = ceil_div(columns, Simd<T>::width);
  for (Index i = first, rows = 0; i < end; i += rows) {
    rows = std::max<Index>(1, (end - i) / 2 * 2);
    const auto kernel = rows == 6   ? tile_kernel<T, 6, Pairs>(packets)
                        : rows == 4 ? tile_kernel<T, 4, Pairs>(packets)
                        : rows == 2 ? tile_kernel<T, 2, Pairs>(packets)
                                    : tile_kernel<T, 1, Pairs>(packets);
    if (p.is_dense() && columns % Simd<T>::width == 0) {
      kernel(p, i, j, a.from(i - first, 0), panel, pitch);
      continue;
    }
    T sums[tile_rows * wide];
    kernel({rows, wide, p.depth, {}, {sums, wide, 1}}, 0, 0, a.from(i - first, 0), panel, pitch);
    for (Index row = 0; row < rows; ++row) p.finish(i + row, j, sums + row * wide, columns);
  }
}

/// The tile of `p.c` at (i, j), or what there is of it. `a` starts at row i.
template <Real T, bool Pairs = false>
SLIMGRAD_HOST_FN void multiply_at(const Sums<T>& p, Index i, Index j, const Matrix<const T>& a, const T* panel,
                                  Index pitch = tile_columns<T>) {
  if (i + tile_rows <= p.rows && j + tile_columns<T> <= p.columns && p.is_dense())
    return multiply_tile<T, tile_rows, Pairs>(p, i, j, a, panel, pitch);
  multiply_edge<T, Pairs>(p, i, j, a, panel, pitch);
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
