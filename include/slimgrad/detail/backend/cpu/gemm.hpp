#pragma once

#include <algorithm>
#include <limits>

#include "slimgrad/detail/backend/cpu/decode.hpp"
#include "slimgrad/detail/backend/cpu/gemm_blocks.hpp"
#include "slimgrad/detail/backend/cpu/gemm_methods.hpp"
#include "slimgrad/detail/backend/cpu/gemm_pairs.hpp"
#include "slimgrad/detail/backend/cpu/gemm_thin.hpp"
#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/platform/workspace.hpp"

// Eigen's own GEMM is not used: with AVX-512 it adds over 20 s to the build of every file that calls it.

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

template <Real S>
struct Method {
  void (*run)(const Gemm<S>&);
  Index (*depth)(Index whole);
  bool (*run_coded)(const Gemm<S>&) = nullptr;  // A faster way for some formats. It is false for the others.

  void operator()(const Gemm<S>& p) const {
    if (!p.coded) return run(p);
    if (run_coded == nullptr || !run_coded(p)) decode_and_run(p);
  }

  /// Decodes one block at a time into the cache, from which it is packed. The blocks are as deep as the method's own,
  /// so the sums have the bits that dense elements would give.
  [[gnu::noinline]] void decode_and_run(const Gemm<S>& whole) const {
    const bool left = whole.coded_is_left;
    const Index deep = std::min(whole.depth, depth(whole.depth));
    const Index wide = std::min(whole.rows, whole.columns) > 4 ? 256 : deep > rows_depth ? 4 : 64;
    const Index width = left ? whole.rows : whole.columns;
    auto* const room = reinterpret_cast<S*>(workspace<"decoded block">(deep * wide * sizeof(S)));
    for (Index first = 0; first < width; first += wide) {
      const Range some{first, std::min(width, first + wide)};
      const Gemm<S> strip = left ? whole.part(some, {0, whole.columns}) : whole.part({0, whole.rows}, some);
      for (Index l = 0; l < whole.depth; l += deep) {
        Gemm<S> p = strip.terms(l, std::min(whole.depth, l + deep));
        Matrix<const S>& operand = left ? p.a : p.b;
        const Matrix<const S> stored = left ? operand.transposed() : operand;
        const bool along_depth = stored.row_stride == 1;
        const Index length = along_depth ? p.depth : some.end - first;
        const Index pitch = along_depth ? stored.column_stride : stored.row_stride;
        const Index runs = along_depth ? some.end - first : p.depth;
        const auto* const start = static_cast<const char*>(p.coded.data) + bytes_of(p.coded.format, p.coded.offset);
        const auto pitch_bytes = static_cast<Index>(bytes_of(p.coded.format, pitch));
        const auto run_bytes = static_cast<Index>(bytes_of(p.coded.format, length));
        for (Index i = 0; i < runs; ++i) {
          for (Index at = 0; i + 8 < runs && at < run_bytes + 64; at += 64)
            SLIMGRAD_PREFETCH(start + (i + 8) * pitch_bytes + at);
          decode_run(p.coded, i * pitch, length, 1, room + i * length);
        }
        operand = along_depth == left ? Matrix<const S>{room, length, 1} : Matrix<const S>{room, 1, length};
        run(p);
      }
    }
  }
};

template <Real S>
void multiply_with(Method<S> method, const Gemm<S>& p) {
  method(p);
}

/// For a bfloat16 `c`. Sums that take several passes are kept in float, a block at a time, and the last pass rounds
/// them.
template <std::same_as<bfloat16> S>
void multiply_with(Method<S> method, const Gemm<S, S>& whole) {
  if (whole.depth <= method.depth(whole.depth)) return method(whole.into({}, {whole.start, whole.c}));
  constexpr Index room = 256 << 10;
  auto* const sums = reinterpret_cast<float*>(workspace<"gemm sums">(room * sizeof(float)));
  const Index rows = round_up(ceil_div(whole.rows, ceil_div(whole.rows, 1020)), tile_rows);
  const Index columns = round_up(ceil_div(whole.columns, ceil_div(whole.columns, room / rows / 256 * 256)), 64);
  for (Index top = 0; top < whole.rows; top += rows) {
    for (Index left = 0; left < whole.columns; left += columns) {
      const auto p =
          whole.part({top, std::min(whole.rows, top + rows)}, {left, std::min(whole.columns, left + columns)});
      method(p.into({sums, p.columns, 1}, {p.start, p.c}));
    }
  }
}

/// Split-K, for a small `c` with very long sums, such as the weight gradient of a convolution. Threads take ranges of
/// the depth, so that each operand is read once, and their partial sums are added in order.
template <Real S, Real T>
void multiply_in_runs(Method<S> method, const Gemm<S, T>& p, int tasks) {
  using C = Computed<S>;
  const Index size = round_up(p.rows * p.columns, 32) + 32;  // Tasks share no cache line.
  List<C> parts(tasks * size);
  run_tasks(tasks, [&](int task) {
    const Range mine = even_part(p.depth, 16, task, tasks);
    method(p.terms(mine.begin, mine.end).into({&parts[task * size], p.columns, 1}));
  });
  for (Index i = 0; i < p.rows * p.columns; ++i) {
    C sum = p.start.data ? static_cast<C>(p.start(i / p.columns, i % p.columns)) : C{0};
    for (int task = 0; task < tasks; ++task) sum += parts[task * size + i];
    p.c(i / p.columns, i % p.columns) = sum;
  }
}

/// Chooses a method for one GEMM. Except with split-K, threads take separate parts of `c`.
template <Real S, Real T>
void multiply(Gemm<S, T> p) {
  if (p.depth == 0) {
    const T zero = 0;
    for (Index i = 0; i < p.rows * p.columns; ++i) p.finish(i / p.columns, i % p.columns, &zero, 1);
    return;
  }
  constexpr Index thin = 4;
  const bool is_thin = std::min(p.rows, p.columns) <= thin;
  if (is_thin ? p.columns < p.rows : p.c.column_stride > p.c.row_stride) p = p.transposed();
  Method<S> method{};
  void (*shared)(int threads, const Gemm<S>&) = nullptr;
  if constexpr (!has_bfloat16_dots || !std::same_as<S, bfloat16>) {
    method = {multiply_packed<S>, packed_depth};
    shared = multiply_packed_on<S>;
  }
  if constexpr (may_dot_pairs && std::same_as<S, bfloat16>) {
    if (can_dot_pairs()) {
      method = {multiply_by_pairs<S>, pairs_depth};
      shared = multiply_by_pairs_on<S>;
    }
  }
  if (is_thin && p.b.column_stride == 1) method = {multiply_by_rows<S>, [](Index) { return rows_depth; }};
  if (is_thin && p.b.row_stride == 1 && p.a.column_stride == 1)
    method = {multiply_by_dots<S>, [](Index) { return dots_depth; }, multiply_by_block_dots<S>};

  const double work = static_cast<double>(std::max<Index>(p.rows, 8) * p.columns) * static_cast<double>(p.depth + 8);
  const int tasks = tasks_for(work, 256 << 10);
  if (tasks == 1) return multiply_with<S>(method, p);
  // Split-K leaves each thread the rows that it has just made, as in the gradient of a narrow layer's weight.
  const Index least_run = std::clamp<Index>(2 * (p.rows + p.columns), 128, 1024);
  if (p.rows * p.columns <= 16 << 10 && p.depth >= least_run * tasks) return multiply_in_runs<S>(method, p, tasks);
  // Packing a block takes as long as a few dozen of its rows.
  if (!is_thin && !p.coded && p.rows >= Index{768} * tasks) {
    if constexpr (std::same_as<T, Computed<S>>) {
      return shared(tasks, p);
    } else if (p.depth <= method.depth(p.depth)) {
      return shared(tasks, p.into({}, {p.start, p.c}));
    }
  }
  // Each task packs its columns of `b` and reads its rows of `a`, so the squarest grid moves the least data.
  int down = 1;
  Index least = std::numeric_limits<Index>::max();
  for (int split = 1; !is_thin && split <= tasks; ++split) {
    const Index moved = ceil_div(p.rows, split) + 2 * ceil_div(p.columns, tasks / split);
    if (tasks % split != 0 || moved >= least) continue;
    least = moved;
    down = split;
  }
  run_tasks(tasks, [&](int task) {
    const Range rows = even_part(p.rows, 2, task % down, down);
    const Range columns = even_part(p.columns, is_thin ? 16 : tile_columns<Computed<S>>, task / down, tasks / down);
    if (rows.begin < rows.end && columns.begin < columns.end) multiply_with<S>(method, p.part(rows, columns));
  });
}

template <class T>
Matrix<T> last_two_axes(const View<T>& view, Index offset) {
  return {view.data() + offset, view.stride(-2), view.stride(-1)};
}

template <Real S, Real T>
[[gnu::noinline]] void gemm(const View<const S>& a, const View<const S>& b, const View<T>& c, Write write,
                            const View<const T>& bias, const Coded& coded) {
  if (c.size() == 0) return;
  const auto run = [&](Index a_offset, Index b_offset, Index c_offset, bool add) {
    const Matrix<T> to = last_two_axes(c, c_offset);
    const Matrix<const T> start = add ? to.constant() : Matrix<const T>{bias.data(), 0, bias ? bias.stride(0) : 0};
    multiply<S, T>({{c.shape()[-2], c.shape()[-1], a.shape()[-1], start, to},
                    last_two_axes(a, a_offset),
                    last_two_axes(b, b_offset),
                    coded});
  };
  const int rank = std::max(a.shape().rank(), b.shape().rank());
  if (rank == 2) return run(0, 0, 0, write == Write::Add);

  const Shape batch = broadcast("matmul", drop_last(a.shape(), 2), drop_last(b.shape(), 2));
  Strides strides[3] = {};
  for (int axis = 0; axis < batch.rank(); ++axis) {
    strides[0][axis] = a.layout().broadcast_stride(axis, rank);
    strides[1][axis] = b.layout().broadcast_stride(axis, rank);
    strides[2][axis] = c.layout().broadcast_stride(axis, rank);
  }
  const Index count = batch.elements();
  const bool summed = drop_last(c.shape(), 2).elements() != count;
  if (summed && write == Write::Assign) {
    Odometer element(c.shape());
    for (Index i = c.size(); i > 0; --i, element.advance()) {
      c.data()[element.offset(c.layout().strides)] = 0;
    }
  }
  const double work = static_cast<double>(c.size()) * static_cast<double>(a.shape()[-1] + 8);
  int tasks = summed ? 1 : tasks_for(work, 256 << 10);
  if (count % tasks != 0 && count < Index{4} * tasks) tasks = 1;  // Each matmul is split among the threads instead.
  run_tasks(tasks, [&](int task) {
    const Range mine = even_part(count, 1, task, tasks);
    Odometer at(batch, mine.begin);
    for (Index i = mine.begin; i < mine.end; ++i, at.advance()) {
      run(at.offset(strides[0]), at.offset(strides[1]), at.offset(strides[2]), summed || write == Write::Add);
    }
  });
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
