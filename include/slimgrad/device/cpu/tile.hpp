#pragma once

#include <algorithm>
#include <cstring>
#include <limits>

#include "slimgrad/core/random.hpp"
#include "slimgrad/device/cpu/simd.hpp"

// Moves small tiles between strided memory and the dense stage that `map` kernels run on.

namespace slimgrad::detail::cpu {

/// A tile's size, and the strides of one operand over it.
struct Tile {
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;

  [[nodiscard]] bool is_dense() const {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride == columns);
  }
};

/// What `Largest ? max : sum` leaves unchanged.
template <Element T>
constexpr T neutral(bool largest) {
  if (!largest) return 0;
  return Real<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();
}

template <bool Largest, Element T>
SLIMGRAD_FN T combine(T a, T b) {
  if constexpr (Largest) return b > a || b != b ? b : a;  // NOLINT(misc-redundant-expression): true for NaN
  return a + b;
}

inline namespace SLIMGRAD_ISA {

template <bool Largest, Element T>
SLIMGRAD_FN Simd<T> combine_lanes(Simd<T> a, Simd<T> b) {
  if constexpr (Largest) return max_or_nan(a, b);
  return a + b;
}

/// May write up to one packet past the tile.
template <Element T>
void stage_memory(const T* from, const Tile& tile, T* stage) {
  constexpr int width = Simd<T>::width;
  const Index columns = tile.columns;
  for (Index row = 0; row < tile.rows; ++row, from += tile.row_stride, stage += columns) {
    if (tile.column_stride == 0) {
      const Simd<T> value(*from);
      for (Index i = 0; i < columns; i += width) value.store(stage + i);
    } else if (tile.column_stride == 1) {
      std::memcpy(stage, from, columns * sizeof(T));
    } else {
      for (Index i = 0; i < columns; ++i) stage[i] = from[i * tile.column_stride];
    }
  }
}

/// The tile's rows are runs of the key's sequence, the first of which starts at `first`.
template <Real T>
void stage_noise(RandomKey key, Index first, const Tile& tile, T* stage) {
  constexpr int blocks = 32;
  for (Index row = 0; row < tile.rows; ++row, first += tile.row_stride) {
    for (Index next = first, end = first + tile.columns; next < end;) {
      const RandomBlocks<blocks> random(key, next / 4);
      T values[4 * blocks];
      for (int block = 0; block < blocks; ++block) {
        for (int word = 0; word < 4; ++word) values[4 * block + word] = to_uniform<T>(random.words[word][block]);
      }
      const Index count = std::min(end - next, Index{4} * blocks - next % 4);
      stage = std::copy_n(values + next % 4, count, stage);
      next += count;
    }
  }
}

template <bool Largest, Element T>
T reduce_run(const T* values, Index count) {
  using V = Simd<T>;
  T result = neutral<T>(Largest);
  Index i = 0;
  if (count >= 2 * V::width) {
    V even(result);
    V odd(result);
    for (; i + 2 * V::width <= count; i += 2 * V::width) {
      even = combine_lanes<Largest>(even, V::load(values + i));
      odd = combine_lanes<Largest>(odd, V::load(values + i + V::width));
    }
    if constexpr (Largest) {
      T lanes[V::width];
      max_or_nan(even, odd).store(lanes);
      for (const T lane : lanes) result = combine<true>(result, lane);
    } else {
      result = (even + odd).total();
    }
  }
  for (; i < count; ++i) result = combine<Largest>(result, values[i]);
  return result;
}

template <bool Largest, Element T, Element Sum>
void combine_run(const T* __restrict values, Index count, Sum* __restrict to, Index stride) {
  // A block of fixed length is vectorised at -O2 as well.
  constexpr int block = 8;
  Index i = 0;
  for (; stride == 1 && i + block <= count; i += block) {
    for (int j = 0; j < block; ++j) to[i + j] = combine<Largest, Sum>(to[i + j], values[i + j]);
  }
  for (; i < count; ++i) to[i * stride] = combine<Largest, Sum>(to[i * stride], values[i]);
}

/// Adds (or takes the maximum of) a staged tile into `to`, reducing along the axes whose stride is 0.
/// The stage is overwritten.
template <bool Largest, Element T, Element Sum>
void unstage_combining(T* stage, Tile tile, Sum* to) {
  while (tile.row_stride == 0 && tile.rows > 1) {
    const Index folded = tile.rows / 2;
    tile.rows -= folded;
    combine_run<Largest>(stage + tile.rows * tile.columns, folded * tile.columns, stage, 1);
  }
  for (Index row = 0; row < tile.rows; ++row, stage += tile.columns, to += tile.row_stride) {
    if (tile.column_stride == 0) {
      *to = combine<Largest, Sum>(*to, reduce_run<Largest>(stage, tile.columns));
    } else {
      combine_run<Largest>(stage, tile.columns, to, tile.column_stride);
    }
  }
}

template <Element T>
void unstage_storing(const T* stage, const Tile& tile, T* to) {
  for (Index row = 0; row < tile.rows; ++row, stage += tile.columns, to += tile.row_stride) {
    if (tile.column_stride == 1) {
      std::memcpy(to, stage, tile.columns * sizeof(T));
    } else {
      for (Index i = 0; i < tile.columns; ++i) to[i * tile.column_stride] = stage[i];
    }
  }
}

}  // namespace SLIMGRAD_ISA
}  // namespace slimgrad::detail::cpu
