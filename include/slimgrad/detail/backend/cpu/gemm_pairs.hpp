#pragma once

// GEMM of bfloat16 operands on a processor with dot-product instructions for them (AVX-512 BF16). Two neighbouring
// terms are packed into the space of one float, so the tiles are those of a float GEMM of half the depth.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "slimgrad/detail/backend/cpu/gemm_methods.hpp"
#include "slimgrad/detail/platform/workspace.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// Copies `depth` x `columns` of `m` into consecutive panels of pairs, each `Wide` across, padded with zeros.
template <Index Wide>
[[gnu::noinline, gnu::flatten]] void pack_pairs(Matrix<const bfloat16> m, Index depth, Index columns, float* panels) {
  using V = Simd<float>;
  const Index pairs = ceil_div(depth, 2);
  const auto put = [](bfloat16 low, bfloat16 high, float* to) {
    const std::uint32_t word = low.bits | std::uint32_t{high.bits} << 16;
    std::memcpy(to, &word, sizeof(word));
  };

  const Index whole = columns / Wide * Wide;
  Index done = 0;  // How many pairs of the whole panels have been packed.
  if (m.column_stride == 1) {
    for (; done < depth / 2; ++done) {
      const bfloat16* __restrict low = &m(2 * done, 0);
      const bfloat16* __restrict high = low + m.row_stride;
      if (2 * done + 9 < depth) {
        for (const bfloat16* row : {low, high}) prefetch_run(row + 8 * m.row_stride, whole);
      }
      for (Index first = 0; first < whole; first += Wide) {
        float* __restrict to = panels + first * pairs + done * Wide;
        for (Index j = 0; j < Wide; ++j) put(low[first + j], high[first + j], to + j);
      }
    }
  } else if (m.row_stride == 1 && Wide % V::width == 0) {
    done = depth / 2 / V::width * V::width;
    for (Index first = 0; first < whole; first += V::width) {
      float* to = panels + first / Wide * Wide * pairs + first % Wide;
      for (Index pair = 0; pair < done; pair += V::width) {
        V block[V::width];
        SLIMGRAD_UNROLL(16)
        for (int j = 0; j < V::width; ++j) std::memcpy(&block[j].packet, &m(2 * pair, first + j), sizeof(V));
        V::transpose(block);
        SLIMGRAD_UNROLL(16)
        for (int l = 0; l < V::width; ++l) block[l].store(to + (pair + l) * Wide);
      }
    }
  }

  for (Index j = 0; j < round_up(columns, Wide); ++j) {
    const auto at = [&](Index l) { return l < depth && j < columns ? m(l, j) : bfloat16::from_bits(0); };
    float* to = panels + j / Wide * Wide * pairs + j % Wide;
    for (Index pair = j < whole ? done : 0; pair < pairs; ++pair) put(at(2 * pair), at(2 * pair + 1), to + pair * Wide);
  }
}

/// Rows `first` to `end` of the left operand as pairs: dense rows as they are, and others in strips.
template <std::same_as<bfloat16> S>
Matrix<const float> pack_left_pairs(const Gemm<S>& p, Index first, Index end, float* room) {
  if (p.a.column_stride != 1) {
    pack_pairs<tile_rows>(p.a.from(first, 0).transposed(), p.depth, end - first, room);
    return {room, 1, tile_rows};
  }
  const Index pairs = ceil_div(p.depth, 2);
  for (Index i = first; i < end; ++i) {
    room[(i - first + 1) * pairs - 1] = 0;
    std::memcpy(room + (i - first) * pairs, &p.a(i, 0), p.depth * sizeof(bfloat16));
  }
  return {room, pairs, 1};
}

inline constexpr Index most_pairs = 384;
inline Index pairs_depth(Index whole) { return round_up(ceil_div(whole, ceil_div(whole, 2 * most_pairs)), 32); }

template <std::same_as<bfloat16> S>
void multiply_by_pairs(const Gemm<S>& whole) {
  constexpr Index wide = tile_columns<float>;

  constexpr Index most_columns = 256;
  constexpr Index block_rows = Index{16} * tile_rows;
  static_assert((most_columns + block_rows) * most_pairs * sizeof(float) <= workspace_bytes);
  auto* const panels = reinterpret_cast<float*>(workspace());
  float* const strips = panels + most_columns * most_pairs;

  const Index depth = pairs_depth(whole.depth);
  for (Index left = 0; left < whole.columns; left += most_columns) {
    for (Index l = 0; l < whole.depth; l += depth) {
      const Gemm<S> p = whole.part({0, whole.rows}, {left, std::min(whole.columns, left + most_columns)})
                            .terms(l, std::min(whole.depth, l + depth));
      const Sums<float> sums{p.rows, p.columns, ceil_div(p.depth, 2), p.start, p.c, p.rounded};
      pack_pairs<wide>(p.b, p.depth, p.columns, panels);
      for (Index first = 0; first < p.rows; first += block_rows) {
        const Index end = std::min(p.rows, first + block_rows);
        Matrix<const float> a = pack_left_pairs(p, first, end, strips);
        for (Index i = first; i < end; i += tile_rows, a.data += tile_rows * sums.depth) {
          for (Index j = 0; j < p.columns; j += wide) multiply_at<float, true>(sums, i, j, a, panels + j * sums.depth);
        }
      }
    }
  }
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
