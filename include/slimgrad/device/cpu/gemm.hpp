#pragma once

#include <algorithm>
#include <limits>

#include "slimgrad/device/cpu/gemm_kernels.hpp"
#include "slimgrad/device/cpu/threads.hpp"
#include "slimgrad/device/operands.hpp"

// Eigen's own product is not used: with AVX-512 it adds over 20 s to the build of every file that calls it.

namespace slimgrad::detail::cpu {

/// c = start + a * b, where `start` is null, `c` itself, or a bias that repeats along one axis.
template <Real T>
struct Product {
  Index rows;
  Index columns;
  Index depth;
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<const T> start;
  Matrix<T> c;

  [[nodiscard]] Product transposed() const {
    return {columns, rows, depth, b.transposed(), a.transposed(), start.transposed(), c.transposed()};
  }

  [[nodiscard]] Product part(Range down, Range across) const {
    return {down.end - down.begin,           across.end - across.begin, depth,
            a.from(down.begin, 0),           b.from(0, across.begin),   start.from(down.begin, across.begin),
            c.from(down.begin, across.begin)};
  }

  /// The terms from `first` to `end` of every sum. Later parts add to what earlier ones wrote.
  [[nodiscard]] Product terms(Index first, Index end) const {
    const Matrix<const T> so_far{c.data, c.row_stride, c.column_stride};
    return {rows, columns, end - first, a.from(0, first), b.from(first, 0), first == 0 ? start : so_far, c};
  }

  [[gnu::noinline]] void finish(Index row, Index column, const T* sums, Index count) const {
    for (Index j = 0; j < count; ++j) c(row, column + j) = start.data ? start(row, column + j) + sums[j] : sums[j];
  }
};

inline namespace SLIMGRAD_ISA {

template <Real T>
[[gnu::noinline]] void multiply_edge(const Product<T>& p, Index first, Index j, const Matrix<const T>& a,
                                     const T* panel, bool dense) {
  constexpr Index wide = tile_columns<T>;
  const Index end = std::min(p.rows, first + tile_rows);
  for (Index i = first, rows = 0; i < end; i += rows) {
    rows = std::max<Index>(1, (end - i) / 2 * 2);
    const auto kernel = rows == 6   ? multiply_tile<T, 6>
                        : rows == 4 ? multiply_tile<T, 4>
                        : rows == 2 ? multiply_tile<T, 2>
                                    : multiply_tile<T, 1>;
    if (dense) {
      kernel(p.depth, a.from(i - first, 0), panel, p.start.from(i, j), p.c.from(i, j));
      continue;
    }
    T sums[tile_rows * wide];
    kernel(p.depth, a.from(i - first, 0), panel, {}, {sums, wide, 1});
    for (Index row = 0; row < rows; ++row) p.finish(i + row, j, sums + row * wide, std::min(wide, p.columns - j));
  }
}

/// The tile of `p.c` at (i, j), or what there is of it. `a` starts at row i.
template <Real T>
SLIMGRAD_HOST_FN void multiply_at(const Product<T>& p, Index i, Index j, const Matrix<const T>& a, const T* panel) {
  const bool dense =
      p.c.column_stride == 1 && (!p.start.data || p.start.column_stride == 1) && j + tile_columns<T> <= p.columns;
  if (dense && i + tile_rows <= p.rows)
    return multiply_tile<T, tile_rows>(p.depth, a, panel, p.start.from(i, j), p.c.from(i, j));
  multiply_edge(p, i, j, a, panel, dense);
}

/// For an `a` that fits in the second-level cache and a `b` that is dense along the sum. Each panel of `b` is packed
/// just before its use, and the next one arrives from memory meanwhile.
template <Real T>
void multiply_by_panels(const Product<T>& p, T* panel) {
  constexpr Index wide = tile_columns<T>;
  T* strips = p.a.column_stride > 1 ? panel + wide * p.depth : nullptr;
  if (strips) pack_strips(p.a, p.rows, p.depth, strips);
  const Index columns_per_strip = ceil_div(wide, ceil_div(p.rows, tile_rows));
  for (Index j = 0; j < p.columns; j += wide) {
    pack_panel(p.b.from(0, j), p.depth, std::min(wide, p.columns - j), panel);
    const Index end = std::min(p.columns, j + 2 * wide);
    for (Index i = 0, ahead = j + wide; i < p.rows; i += tile_rows) {
      for (const Index stop = std::min(end, ahead + columns_per_strip); ahead < stop; ++ahead) {
        prefetch_run(&p.b(0, ahead), p.depth);
      }
      multiply_at<T>(p, i, j, strips ? Matrix<const T>{strips + i * p.depth, 1, tile_rows} : p.a.from(i, 0), panel);
    }
  }
}

/// A block of `b` is packed to sit in the second-level cache, and strips of `a` pass it in the first.
template <Real T>
void multiply_by_blocks(const Product<T>& p, T* panels, Index block_size) {
  constexpr Index block_rows = Index{tile_rows} * 48 / sizeof(T);
  T* strips = p.a.column_stride > 1 ? panels + block_size : nullptr;
  pack_panels(p.b, p.depth, p.columns, panels);
  for (Index i = 0; i < p.rows; i += tile_rows) {
    if (strips && i % block_rows == 0) pack_strips(p.a.from(i, 0), std::min(block_rows, p.rows - i), p.depth, strips);
    const Matrix<const T> a =
        strips ? Matrix<const T>{strips + i % block_rows * p.depth, 1, tile_rows} : p.a.from(i, 0);
    // A row of the next strip arrives during each of the first tiles.
    for (Index j = 0, ahead = i + tile_rows; j < p.columns; j += tile_columns<T>, ++ahead) {
      if (!strips && ahead < std::min(p.rows, i + 2 * tile_rows)) prefetch_run(&p.a(ahead, 0), p.depth);
      multiply_at(p, i, j, a, panels + j * p.depth);
    }
  }
}

template <Real T>
void multiply_packed(const Product<T>& whole) {
  constexpr Index most_depth = vector_registers == 32 ? 384 : 256;
  constexpr Index block_size = (vector_registers == 32 ? 512 << 10 : 256 << 10) / sizeof(T);
  static_assert(block_size * sizeof(T) + most_depth * tile_rows * 48 <= workspace_bytes);
  T* room = reinterpret_cast<T*>(workspace());

  const Index depth = std::min(most_depth, round_up(ceil_div(whole.depth, ceil_div(whole.depth, most_depth)), 16));
  const bool small_a = whole.rows * depth <= block_size * 3 / 4 && whole.b.row_stride == 1;
  const Index most_columns =
      small_a ? round_up(whole.columns, tile_columns<T>) : block_size / depth / tile_columns<T> * tile_columns<T>;
  const Index columns = round_up(ceil_div(whole.columns, ceil_div(whole.columns, most_columns)), tile_columns<T>);
  for (Index j = 0; j < whole.columns; j += columns) {
    for (Index l = 0; l < whole.depth; l += depth) {
      const Product<T> block = whole.part({0, whole.rows}, {j, std::min(whole.columns, j + columns)})
                                   .terms(l, std::min(whole.depth, l + depth));
      small_a ? multiply_by_panels(block, room) : multiply_by_blocks(block, room, block_size);
    }
  }
}

/// Few rows, with `a` and `b` both dense along the sum: `b` is read once, where it lies.
template <Real T>
void multiply_by_dots(const Product<T>& whole) {
  constexpr Index most_depth = 16 << 10;
  for (Index l = 0; l < whole.depth; l += most_depth) {
    const Product<T> p = whole.terms(l, std::min(whole.depth, l + most_depth));
    for (Index j = 0, count = 0; j < p.columns; j += count) {
      count = j + 4 <= p.columns ? 4 : 1;
      for (Index i = 0; i < p.rows; ++i) {
        T sums[4];
        if (count == 4) {
          dot_rows<T, 4>(p.depth, &p.a(i, 0), &p.b(0, j), p.b.column_stride, sums);
        } else {
          dot_rows<T, 1>(p.depth, &p.a(i, 0), &p.b(0, j), p.b.column_stride, sums);
        }
        p.finish(i, j, sums, count);
      }
    }
  }
}

/// Few rows, with the rows of `b` dense: `b` is read once, where it lies.
template <Real T>
void multiply_by_rows(const Product<T>& whole) {
  constexpr Index most_columns = 2048;
  constexpr Index most_depth = 1024;  // Partial sums keep long ones accurate.
  T* sums = reinterpret_cast<T*>(workspace());
  for (Index j = 0; j < whole.columns; j += most_columns) {
    const Index columns = std::min(most_columns, whole.columns - j);
    for (Index first = 0; first < whole.depth; first += most_depth) {
      const Product<T> p = whole.terms(first, std::min(whole.depth, first + most_depth));
      std::fill_n(sums, p.rows * columns, T{0});
      for (Index l = 0, count = 0; l < p.depth; l += count) {
        count = l + 4 <= p.depth ? 4 : 1;
        for (Index i = 0; i < p.rows; ++i) {
          if (count == 4) {
            add_rows<T, 4>(columns, &p.a(i, l), p.a.column_stride, &p.b(l, j), p.b.row_stride, sums + i * columns);
          } else {
            add_rows<T, 1>(columns, &p.a(i, l), p.a.column_stride, &p.b(l, j), p.b.row_stride, sums + i * columns);
          }
        }
      }
      for (Index i = 0; i < p.rows; ++i) p.finish(i, j, sums + i * columns, columns);
    }
  }
}

/// Threads take separate parts of `c` and never wait for each other.
template <Real T>
void multiply(Product<T> p) {
  if (p.depth == 0) {
    const T zero = 0;
    for (Index i = 0; i < p.rows * p.columns; ++i) p.finish(i / p.columns, i % p.columns, &zero, 1);
    return;
  }
  constexpr Index thin = 4;
  const bool is_thin = std::min(p.rows, p.columns) <= thin;
  if (is_thin ? p.columns < p.rows : p.c.column_stride > p.c.row_stride) p = p.transposed();
  auto* method = multiply_packed<T>;
  if (is_thin && p.b.column_stride == 1) method = multiply_by_rows<T>;
  if (is_thin && p.b.row_stride == 1 && p.a.column_stride == 1) method = multiply_by_dots<T>;

  const double work = static_cast<double>(std::max<Index>(p.rows, 8) * p.columns) * static_cast<double>(p.depth + 8);
  const int tasks = tasks_for(work, 256 << 10);
  if (tasks == 1) return method(p);
  // Each task packs its columns of `b` and streams its rows of `a`, so the squarest grid moves the least.
  int down = 1;
  Index least = std::numeric_limits<Index>::max();
  for (int split = 1; !is_thin && split <= tasks; ++split) {
    const Index moved = ceil_div(p.rows, split) + 2 * ceil_div(p.columns, tasks / split);
    if (tasks % split != 0 || moved >= least) continue;
    least = moved;
    down = split;
  }
  run_tasks(tasks, [&](int task) {
    const Range rows = share(p.rows, 2, task % down, down);
    const Range columns = share(p.columns, tile_columns<T>, task / down, tasks / down);
    if (rows.begin < rows.end && columns.begin < columns.end) method(p.part(rows, columns));
  });
}

template <class T>
Matrix<T> last_two_axes(const View<T>& view, Index offset) {
  return {view.data() + offset, view.stride(-2), view.stride(-1)};
}

template <Real T>
[[gnu::noinline]] void gemm(const View<const T>& a, const View<const T>& b, const Target<T>& c,
                            const View<const T>& bias) {
  if (c.view.size() == 0) return;
  const auto run = [&](Index a_offset, Index b_offset, Index c_offset, bool add) {
    const Matrix<T> to = last_two_axes(c.view, c_offset);
    const Matrix<const T> start = add ? Matrix<const T>{to.data, to.row_stride, to.column_stride}
                                      : Matrix<const T>{bias.data(), 0, bias ? bias.stride(0) : 0};
    multiply<T>({c.view.shape()[-2], c.view.shape()[-1], a.shape()[-1], last_two_axes(a, a_offset),
                 last_two_axes(b, b_offset), start, to});
  };
  const int rank = std::max(a.shape().rank(), b.shape().rank());
  if (rank == 2) return run(0, 0, 0, c.write == Write::Add);

  const Shape batch = broadcast("matmul", drop_last(a.shape(), 2), drop_last(b.shape(), 2));
  Strides strides[3] = {};
  for (int axis = 0; axis < batch.rank(); ++axis) {
    strides[0][axis] = a.layout().broadcast_stride(axis, rank);
    strides[1][axis] = b.layout().broadcast_stride(axis, rank);
    strides[2][axis] = c.view.layout().broadcast_stride(axis, rank);
  }
  const Index count = batch.elements();
  const bool summed = drop_last(c.view.shape(), 2).elements() != count;
  if (summed && c.write == Write::Store) {
    Odometer element(c.view.shape());
    for (Index i = c.view.size(); i > 0; --i, element.advance()) {
      c.view.data()[element.offset(c.view.layout().strides)] = 0;
    }
  }
  const double work = static_cast<double>(c.view.size()) * static_cast<double>(a.shape()[-1] + 8);
  int tasks = summed ? 1 : tasks_for(work, 256 << 10);
  if (count % tasks != 0 && count < Index{4} * tasks) tasks = 1;  // Each product is split instead.
  run_tasks(tasks, [&](int task) {
    const Range mine = share(count, 1, task, tasks);
    Odometer at(batch, mine.begin);
    for (Index i = mine.begin; i < mine.end; ++i, at.advance()) {
      run(at.offset(strides[0]), at.offset(strides[1]), at.offset(strides[2]), summed || c.write == Write::Add);
    }
  });
}

}  // namespace SLIMGRAD_ISA
}  // namespace slimgrad::detail::cpu
