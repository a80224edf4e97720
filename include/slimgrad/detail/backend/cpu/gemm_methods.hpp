#pragma once

// The ways in which one thread runs a GEMM. Operands of any Real type S are accumulated in its Computed type.

#include <algorithm>
#include <atomic>

#include "slimgrad/detail/backend/cpu/gemm_kernels.hpp"
#include "slimgrad/detail/core/formats.hpp"
#include "slimgrad/detail/platform/threads.hpp"
#include "slimgrad/detail/platform/workspace.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// c = start + sums of `depth` terms, where `start` is null, `c` itself, or a bias that repeats along one axis.
template <Real T>
struct Sums {
  Index rows;
  Index columns;
  Index depth;
  Matrix<const T> start;
  Matrix<T> c;

  [[gnu::noinline]] void finish(Index row, Index column, const T* sums, Index count) const {
    for (Index j = 0; j < count; ++j) c(row, column + j) = start.data ? T(start(row, column + j) + sums[j]) : sums[j];
  }
};

/// c = start + a * b.
template <Real S, Real T = Computed<S>>
struct Gemm : Sums<T> {
  using Sums<T>::rows, Sums<T>::columns, Sums<T>::depth, Sums<T>::start, Sums<T>::c;

  Matrix<const S> a;
  Matrix<const S> b;

  Coded coded{};  // If set, it holds the elements of one operand, which has only its strides.
  bool coded_is_left = false;

  [[nodiscard]] Gemm transposed() const {
    return {{columns, rows, depth, start.transposed(), c.transposed()},
            b.transposed(),
            a.transposed(),
            coded,
            !coded_is_left};
  }

  [[nodiscard]] Gemm part(Range down, Range across) const {
    return {{down.end - down.begin, across.end - across.begin, depth, start.from(down.begin, across.begin),
             c.from(down.begin, across.begin)},
            a.from(down.begin, 0),
            b.from(0, across.begin),
            coded_from(down.begin, across.begin, 0),
            coded_is_left};
  }

  /// The terms from `first` to `end` of every sum. Later parts add to what earlier ones wrote.
  [[nodiscard]] Gemm terms(Index first, Index end) const {
    return {{rows, columns, end - first, first == 0 ? start : c.constant(), c},
            a.from(0, first),
            b.from(first, 0),
            coded_from(0, 0, first),
            coded_is_left};
  }

  /// The same product, written elsewhere.
  [[nodiscard]] Gemm<S> into(const Matrix<const Computed<S>>& other_start, const Matrix<Computed<S>>& other_c) const {
    return {{rows, columns, depth, other_start, other_c}, a, b, coded, coded_is_left};
  }

 private:
  [[nodiscard]] Coded coded_from(Index row, Index column, Index term) const {
    const Index skipped =
        coded_is_left ? row * a.row_stride + term * a.column_stride : term * b.row_stride + column * b.column_stride;
    return {coded.format, coded.data, coded.offset + skipped};
  }
};

// How many terms of a sum each method adds up before it stores the result. Nothing else decides how the sum is rounded.
inline constexpr Index most_packed_depth = vector_registers == 32 ? 384 : 256;
inline Index packed_depth(Index whole) {
  return std::min(most_packed_depth, round_up(ceil_div(whole, ceil_div(whole, most_packed_depth)), 16));
}
inline constexpr Index dots_depth = 16 << 10;
inline constexpr Index rows_depth = 1024;

/// The narrowest kernel of full height that covers `packets`.
template <Real T, bool Pairs, int Packets = tile_packets>
constexpr auto tile_kernel(Index packets) {
  if constexpr (Packets > 1) {
    if (packets < Packets) return tile_kernel<T, Pairs, Packets - 1>(packets);
  }
  return multiply_tile<T, tile_rows, Pairs, Packets>;
}

template <Real T, bool Pairs>
[[gnu::noinline]] void multiply_edge(const Sums<T>& p, Index first, Index j, const Matrix<const T>& a, const T* panel,
                                     bool dense) {
  constexpr Index wide = tile_columns<T>;
  const Index end = std::min(p.rows, first + tile_rows);
  const Index columns = std::min(wide, p.columns - j);
  for (Index i = first, rows = 0; i < end; i += rows) {
    rows = std::max<Index>(1, (end - i) / 2 * 2);
    const auto kernel = rows == 6   ? tile_kernel<T, Pairs>(ceil_div(columns, Simd<T>::width))
                        : rows == 4 ? multiply_tile<T, 4, Pairs>
                        : rows == 2 ? multiply_tile<T, 2, Pairs>
                                    : multiply_tile<T, 1, Pairs>;
    if (dense && (rows == tile_rows ? columns % Simd<T>::width == 0 : columns == wide)) {
      kernel(p.depth, a.from(i - first, 0), panel, p.start.from(i, j), p.c.from(i, j));
      continue;
    }
    T sums[tile_rows * wide];
    kernel(p.depth, a.from(i - first, 0), panel, {}, {sums, wide, 1});
    for (Index row = 0; row < rows; ++row) p.finish(i + row, j, sums + row * wide, columns);
  }
}

/// The tile of `p.c` at (i, j), or what there is of it. `a` starts at row i.
template <Real T, bool Pairs = false>
SLIMGRAD_HOST_FN void multiply_at(const Sums<T>& p, Index i, Index j, const Matrix<const T>& a, const T* panel) {
  const bool dense = p.c.column_stride == 1 && (!p.start.data || p.start.column_stride == 1);
  if (dense && i + tile_rows <= p.rows && j + tile_columns<T> <= p.columns)
    return multiply_tile<T, tile_rows, Pairs>(p.depth, a, panel, p.start.from(i, j), p.c.from(i, j));
  multiply_edge<T, Pairs>(p, i, j, a, panel, dense);
}

/// For an `a` that fits in the second-level cache and a `b` that is dense along the depth. Each panel of `b` is packed
/// just before its use, and the next one is prefetched meanwhile.
template <Real S, Real T = Computed<S>>
void multiply_by_panels(const Gemm<S>& p, T* panel) {
  constexpr Index wide = tile_columns<T>;
  const Strips<S> strips(p.a, p.depth, panel + wide * p.depth);
  strips.pack(0, p.rows);
  const Index columns_per_strip = ceil_div(wide, ceil_div(p.rows, tile_rows));
  for (Index j = 0; j < p.columns; j += wide) {
    pack_panel(p.b.from(0, j), p.depth, std::min(wide, p.columns - j), panel);
    const Index end = std::min(p.columns, j + 2 * wide);
    for (Index i = 0, ahead = j + wide; i < p.rows; i += tile_rows) {
      for (const Index stop = std::min(end, ahead + columns_per_strip); ahead < stop; ++ahead) {
        prefetch_run(&p.b(0, ahead), p.depth);
      }
      multiply_at<T>(p, i, j, strips.at(0, i), panel);
    }
  }
}

/// Hands out the rows of a GEMM in shrinking runs, so that threads finish together however fast each is.
class RowQueue {
 public:
  RowQueue(Index rows, int threads) : rows_(rows), parts_(2 * threads - 1) {}

  Range take() {
    Range run{next_.load(std::memory_order_relaxed)};
    do {
      run.end = std::min(rows_, run.begin + round_up(ceil_div(rows_ - run.begin, parts_), Index{4} * tile_rows));
    } while (!next_.compare_exchange_weak(run.begin, run.end, std::memory_order_relaxed));
    return run;
  }

 private:
  Index rows_;
  Index parts_;
  std::atomic<Index> next_{0};
};

/// A block of `b` is packed to sit in the second-level cache, and strips of `a` pass over it from the first-level
/// cache.
template <Real S, Real T = Computed<S>>
[[gnu::noinline]] void multiply_by_blocks(const Gemm<S>& p, T* panels, Index block_size, RowQueue& queue) {
  const Strips<S> strips(p.a, p.depth, panels + block_size);
  // Dense rows are taken one strip at a time, and others by whole cache lines.
  const bool by_rows = p.a.column_stride <= 1;
  const Index block_rows = by_rows ? tile_rows : Index{tile_rows} * 48 / Index{sizeof(T)};
  pack_panels(p.b, p.depth, p.columns, panels);
  for (Range run = queue.take(); run.begin < run.end; run = queue.take()) {
    for (Index i = run.begin, first = 0; i < run.end; i += tile_rows) {
      if ((i - run.begin) % block_rows == 0) strips.pack(first = i, std::min(i + block_rows, run.end));
      const Matrix<const T> a = strips.at(first, i);
      // A row of the next strip is prefetched during each of the first tiles.
      for (Index j = 0, ahead = i + tile_rows; j < p.columns; j += tile_columns<T>, ++ahead) {
        if (by_rows && ahead < std::min(p.rows, i + 2 * tile_rows)) prefetch_run(&p.a(ahead, 0), p.depth);
        multiply_at<T>(p, i, j, a, panels + j * p.depth);
      }
    }
  }
}

/// With several threads, each packs every block for itself and they divide the rows. No sum depends on which thread
/// computes it.
template <Real S, Real T = Computed<S>>
[[gnu::noinline]] void multiply_packed_on(int threads, const Gemm<S>& whole) {
  constexpr Index block_size = (vector_registers == 32 ? 512 << 10 : 256 << 10) / sizeof(T);
  static_assert(block_size * sizeof(T) + most_packed_depth * tile_rows * 48 <= workspace_bytes);

  const Index depth = packed_depth(whole.depth);
  const bool small_a = threads == 1 && whole.rows * depth <= block_size * 3 / 4 && whole.b.row_stride == 1;
  const Index most_columns =
      small_a ? round_up(whole.columns, tile_columns<T>) : block_size / depth / tile_columns<T> * tile_columns<T>;
  const Index columns = round_up(ceil_div(whole.columns, ceil_div(whole.columns, most_columns)), tile_columns<T>);
  for (Index j = 0; j < whole.columns; j += columns) {
    for (Index l = 0; l < whole.depth; l += depth) {
      const Gemm<S> block = whole.part({0, whole.rows}, {j, std::min(whole.columns, j + columns)})
                                .terms(l, std::min(whole.depth, l + depth));
      RowQueue queue(whole.rows, threads);
      run_tasks(threads, [&](int /*task*/) {
        T* room = reinterpret_cast<T*>(workspace());
        small_a ? multiply_by_panels<S>(block, room) : multiply_by_blocks<S>(block, room, block_size, queue);
      });
    }
  }
}

template <Real S>
void multiply_packed(const Gemm<S>& whole) {
  multiply_packed_on<S>(1, whole);
}

/// Few rows, with `a` and `b` both dense along the depth: `b` is read once, without packing.
template <Real S, Real T = Computed<S>>
void multiply_by_dots(const Gemm<S>& whole) {
  for (Index l = 0; l < whole.depth; l += dots_depth) {
    const Gemm<S> p = whole.terms(l, std::min(whole.depth, l + dots_depth));
    for (Index j = 0, count = 0; j < p.columns; j += count) {
      count = j + 4 <= p.columns ? 4 : 1;
      for (Index i = 0; i < p.rows; ++i) {
        T sums[4];
        if (count == 4) {
          dot_rows<S, 4>(p.depth, &p.a(i, 0), &p.b(0, j), p.b.column_stride, sums);
        } else {
          dot_rows<S, 1>(p.depth, &p.a(i, 0), &p.b(0, j), p.b.column_stride, sums);
        }
        p.finish(i, j, sums, count);
      }
    }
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
