#pragma once

// The ways in which one thread runs a GEMM. Operands of any Real type S are accumulated in its Computed type.

#include <algorithm>
#include <atomic>

#include "slimgrad/detail/backend/cpu/gemm_kernels.hpp"
#include "slimgrad/detail/core/formats.hpp"
#include "slimgrad/detail/platform/threads.hpp"
#include "slimgrad/detail/platform/workspace.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// c = start + a * b.
template <Real S, Real T = Computed<S>>
struct Gemm : Sums<T> {
  using Sums<T>::rows, Sums<T>::columns, Sums<T>::depth, Sums<T>::start, Sums<T>::c, Sums<T>::rounded;

  Matrix<const S> a;
  Matrix<const S> b;

  Coded coded{};  // If set, it holds the elements of one operand, which has only its strides.
  bool coded_is_left = false;

  [[nodiscard]] Gemm transposed() const {
    return {{columns, rows, depth, start.transposed(), c.transposed(), rounded.transposed()},
            b.transposed(),
            a.transposed(),
            coded,
            !coded_is_left};
  }

  [[nodiscard]] Gemm part(Range down, Range across) const {
    return {{down.end - down.begin, across.end - across.begin, depth, start.from(down.begin, across.begin),
             c.from(down.begin, across.begin), rounded.from(down.begin, across.begin)},
            a.from(down.begin, 0),
            b.from(0, across.begin),
            coded_from(down.begin, across.begin, 0),
            coded_is_left};
  }

  /// The terms from `first` to `end` of every sum. Later parts add to what earlier ones wrote.
  [[nodiscard]] Gemm terms(Index first, Index end) const {
    return {{rows, columns, end - first, first == 0 ? start : c.constant(), c, end == depth ? rounded : Rounded{}},
            a.from(0, first),
            b.from(first, 0),
            coded_from(0, 0, first),
            coded_is_left};
  }

  /// The same product, written elsewhere.
  [[nodiscard]] Gemm<S> into(const Matrix<Computed<S>>& sums, const Rounded& result = {}) const {
    return {{rows, columns, depth, {}, sums, result}, a, b, coded, coded_is_left};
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

/// The row of tiles that starts at row `i`. If the rows of `p.a` are dense, those of the next strip are prefetched
/// during the first tiles.
template <bool Pairs, Real S, Real T>
SLIMGRAD_HOST_FN void multiply_strip(const Gemm<S>& p, const Sums<T>& sums, Index i, const Matrix<const T>& strip,
                                     const T* panels) {
  const Index rows_per_tile = ceil_div(tile_rows, ceil_div(p.columns, tile_columns<T>));
  const Index last = p.a.column_stride <= 1 ? std::min(p.rows, i + 2 * tile_rows) : 0;
  for (Index j = 0, ahead = i + tile_rows; j < p.columns; j += tile_columns<T>) {
    for (const Index stop = std::min(last, ahead + rows_per_tile); ahead < stop; ++ahead)
      prefetch_run(&p.a(ahead, 0), p.depth);
    multiply_at<T, Pairs>(sums, i, j, strip, panels + j * sums.depth);
  }
}

/// A block of `b` is packed to sit in the second-level cache, and strips of `a` pass over it from the first-level
/// cache.
template <Real S, Real T = Computed<S>>
[[gnu::noinline]] void multiply_by_blocks(const Gemm<S>& p, T* panels, Index block_size, RowQueue& queue) {
  const Strips<S> strips(p.a, p.depth, panels + block_size);
  // Dense rows are taken one strip at a time, and others by whole cache lines.
  const Index block_rows = p.a.column_stride <= 1 ? tile_rows : Index{tile_rows} * 48 / Index{sizeof(T)};
  pack_panels(p.b, p.depth, p.columns, panels);
  for (Range run = queue.take(); run.begin < run.end; run = queue.take()) {
    for (Index i = run.begin, first = 0; i < run.end; i += tile_rows) {
      if ((i - run.begin) % block_rows == 0) strips.pack(first = i, std::min(i + block_rows, run.end));
      multiply_strip<false, S, T>(p, p, i, strips.at(first, i), panels);
    }
  }
}

/// Cuts a product into blocks of `depth` terms and at most `most_columns`. Every thread runs `multiply` on each block,
/// with its own workspace and the queue of rows that they share.
template <Real S, std::invocable<const Gemm<S>&, Computed<S>*, RowQueue&> Multiply>
void share_blocks(int threads, const Gemm<S>& whole, Index depth, Index most_columns, Multiply multiply) {
  using T = Computed<S>;
  const Index columns = round_up(ceil_div(whole.columns, ceil_div(whole.columns, most_columns)), tile_columns<T>);
  for (Index j = 0; j < whole.columns; j += columns) {
    for (Index l = 0; l < whole.depth; l += depth) {
      const Gemm<S> block = whole.part({0, whole.rows}, {j, std::min(whole.columns, j + columns)})
                                .terms(l, std::min(whole.depth, l + depth));
      RowQueue queue(whole.rows, threads);
      run_tasks(threads, [&](int /*task*/) { multiply(block, reinterpret_cast<T*>(workspace()), queue); });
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
  share_blocks(threads, whole, depth, most_columns, [&](const Gemm<S>& block, T* room, RowQueue& queue) {
    small_a ? multiply_by_panels<S>(block, room) : multiply_by_blocks<S>(block, room, block_size, queue);
  });
}

/// Calls `dots<Count>(i, j, sums)` for row i of `a` and `Count` columns of `b` from j on, until all of `p` is stored.
template <Real S, std::copy_constructible Dots>
SLIMGRAD_HOST_FN void finish_dots(const Gemm<S>& p, Dots dots) {
  for (Index j = 0, count = 0; j < p.columns; j += count) {
    count = j + 4 <= p.columns ? 4 : 1;
    for (Index i = 0; i < p.rows; ++i) {
      Computed<S> sums[4];
      count == 4 ? dots.template operator()<4>(i, j, sums) : dots.template operator()<1>(i, j, sums);
      p.finish(i, j, sums, count);
    }
  }
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
