#pragma once

// GEMM of bfloat16 operands on a processor with dot-product instructions for them (AVX-512 BF16, or Arm's BFDOT). Two
// neighbouring terms are packed into the space of one float, so the tiles are those of a float GEMM of half the depth.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "slimgrad/detail/backend/cpu/gemm_methods.hpp"
#include "slimgrad/detail/platform/workspace.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// Writes terms `2 * pair` and the next of a column of `m` as one float.
SLIMGRAD_HOST_FN void put_pair(const Matrix<const bfloat16>& m, Index depth, Index pair, Index column, float* to) {
  const std::uint32_t high = 2 * pair + 1 < depth ? m(2 * pair + 1, column).bits : 0;
  const std::uint32_t word = m(2 * pair, column).bits | high << 16;
  std::memcpy(to, &word, sizeof(word));
}

/// As `pack_panels`, with panels of `Wide` columns.
template <Index Wide, std::same_as<float> T>
[[gnu::noinline, gnu::flatten]] void pack_paired_panels(Matrix<const bfloat16> m, Index depth, Index columns,
                                                        T* panels) {
  using V = Simd<T>;
  const Index pairs = ceil_div(depth, 2);
  const auto place = [&](Index pair, Index j) { return panels + j / Wide * Wide * pairs + pair * Wide + j % Wide; };
  const auto bits = [](V upcast) { return std::bit_cast<Words>(upcast.packet); };
  const auto paired = [&](V low, V high) {
    return V::of(std::bit_cast<typename V::Packet>(bits(low) >> 16 | bits(high)));
  };
  const Index whole = columns / V::width * V::width;
  for (Index pair = 0; whole < columns && pair < pairs; ++pair) V(0).store(place(pair, whole));

  Index done = 0;  // How many pairs have been packed, in the columns before `end`.
  Index end = whole;
  if (m.column_stride == 1) {
    for (end = columns; done < depth / 2; ++done) {
      const bfloat16* const low = &m(2 * done, 0);
      const bfloat16* const high = low + m.row_stride;
      if (2 * done + 9 < depth) {
        for (const bfloat16* row : {low, high}) prefetch_run(row + 8 * m.row_stride, columns);
      }
      for (Index j = 0; j < whole; j += V::width) paired(V::load(low + j), V::load(high + j)).store(place(done, j));
      if (const Index rest = columns - whole; rest > 0)
        paired(V::load_first(low + whole, rest), V::load_first(high + whole, rest)).store(place(done, whole));
    }
  } else if (m.row_stride == 1) {
    done = depth / 2 / V::width * V::width;
    for (Index first = 0; first < whole; first += V::width) {
      const Index ahead = first + V::width < whole ? V::width * m.column_stride : 0;
      for (Index pair = 0; pair < done; pair += V::width) {
        V block[V::width];
        SLIMGRAD_UNROLL(16)
        for (int j = 0; j < V::width; ++j) {
          SLIMGRAD_PREFETCH(&m(2 * pair, first + j) + ahead, 0, 2);
          std::memcpy(&block[j].packet, &m(2 * pair, first + j), sizeof(V));
        }
        V::transpose(block);
        SLIMGRAD_UNROLL(16)
        for (int l = 0; l < V::width; ++l) block[l].store(place(pair, first) + l * Wide);
      }
    }
  }
  for (Index j = 0; j < columns; ++j) {
    T* const to = place(0, j);
    for (Index pair = j < end ? done : 0; pair < pairs; ++pair) put_pair(m, depth, pair, j, to + pair * Wide);
  }
}

inline constexpr Index left_rows = Index{8} * tile_rows;  // Whole strips, and whole packets.

/// Rows `first` to `end` of the left operand as pairs. Dense rows are read in place if they are whole, aligned pairs,
/// and are otherwise copied. Other rows are packed as one panel.
template <std::same_as<bfloat16> S>
Matrix<const float> left_pairs(const Gemm<S>& p, Index first, Index end, float* room) {
  if (p.a.column_stride != 1) {
    pack_paired_panels<left_rows>(p.a.from(first, 0).transposed(), p.depth, end - first, room);
    return {room, 1, left_rows};
  }
  if (p.depth % 2 == 0 && p.a.row_stride % 2 == 0 && reinterpret_cast<std::uintptr_t>(p.a.data) % alignof(float) == 0)
    return {reinterpret_cast<const float*>(&p.a(first, 0)), p.a.row_stride / 2, 1};
  const Index pairs = ceil_div(p.depth, 2);
  for (Index i = first; i < end; ++i) {
    room[(i - first + 1) * pairs - 1] = 0;
    std::memcpy(room + (i - first) * pairs, &p.a(i, 0), p.depth * sizeof(bfloat16));
  }
  return {room, pairs, 1};
}

inline constexpr Index most_pairs = 384;

/// Sums that need several passes anyway take shorter ones, which leaves room for more columns.
inline Index pairs_depth(Index whole) {
  return round_up(ceil_div(whole, whole <= 2 * most_pairs ? 1 : ceil_div(whole, 512)), 32);
}

/// As `multiply_by_blocks`.
template <std::same_as<bfloat16> S>
[[gnu::noinline]] void multiply_block_by_pairs(const Gemm<S>& p, float* panels, float* strips, RowQueue& queue) {
  constexpr Index wide = tile_columns<float>;
  const Sums<float> sums{p.rows, p.columns, ceil_div(p.depth, 2), p.start, p.c, p.rounded};
  pack_paired_panels<wide>(p.b, p.depth, p.columns, panels);
  for (Range run = queue.take(); run.begin < run.end; run = queue.take()) {
    for (Index first = run.begin; first < run.end; first += left_rows) {
      const Index end = std::min(run.end, first + left_rows);
      const Matrix<const float> a = left_pairs(p, first, end, strips);
      for (Index i = first; i < end; i += tile_rows) multiply_strip<true>(p, sums, i, a.from(i - first, 0), panels);
    }
  }
}

/// As `multiply_packed_on`.
template <std::same_as<bfloat16> S>
[[gnu::noinline]] void multiply_by_pairs_on(int threads, const Gemm<S>& whole) {
  constexpr Index wide = tile_columns<float>;
  constexpr Index block_size = 320 * most_pairs;
  static_assert((block_size + left_rows * most_pairs) * sizeof(float) <= workspace_bytes);

  const Index depth = pairs_depth(whole.depth);
  const Index most_columns = block_size / (depth / 2) / wide * wide;
  share_blocks(threads, whole, depth, most_columns, [](const Gemm<S>& block, float* panels, RowQueue& queue) {
    multiply_block_by_pairs(block, panels, panels + block_size, queue);
  });
}

template <std::same_as<bfloat16> S>
void multiply_by_pairs(const Gemm<S>& whole) {
  multiply_by_pairs_on(1, whole);
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
