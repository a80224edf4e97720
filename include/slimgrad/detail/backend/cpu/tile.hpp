#pragma once

#include <cstdint>
#include <type_traits>

#include "slimgrad/detail/backend/cpu/low_precision.hpp"
#include "slimgrad/detail/backend/cpu/simd.hpp"
#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/core/random.hpp"

// Moves small tiles between strided memory and the stage, a dense buffer that `map` kernels run on.

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

inline constexpr Index tile_bytes = 4096;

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

enum class Merge : std::uint8_t { Replace, Sum, Largest };

/// All that `map` needs to know about an element type. Totals are 8 bytes each: double, or int64 for integers.
struct TileOps {
  Index size;   // Of an element, in bytes.
  Index width;  // Of a packet, in elements.
  /// May write up to one packet past the tile.
  void (*stage)(const void* from, Type type, const Tile& tile, void* stage);
  void (*stage_uniform)(const std::uint32_t* words, Index count, void* stage);
  /// Reduces along the axes whose stride is 0, and clobbers the stage.
  void (*unstage)(void* stage, Tile tile, Merge merge, void* to);
  void (*unstage_to_totals)(void* stage, Tile tile, Merge merge, void* totals);
  /// Writes the stage to a low-precision target. It does not reduce.
  void (*unstage_rounded)(void* stage, const Tile& tile, bool add, void* to, Type type, StochasticRounding rounding);
  /// Sets `count` elements or totals to the identity of `merge`.
  void (*clear)(Merge merge, void* to, Index count, Index stride);
  void (*clear_totals)(Merge merge, void* totals, Index count, Index stride);
  /// Merges each of the tile's columns of totals, a row for each task, into one element.
  void (*finish)(const void* totals, const Tile& tile, Merge merge, bool add, void* to, Type type);
};

template <Element T>
constexpr T neutral(Merge merge) {
  return merge == Merge::Largest ? below_all<T> : 0;
}

template <Element T>
struct Tiles {
  using V = Simd<T>;
  using Total = std::conditional_t<Real<T>, double, T>;

  static void stage(const void* source, [[maybe_unused]] Type type, const Tile& tile, void* room) {
    const T* from = static_cast<const T*>(source);
    T* to = static_cast<T*>(room);
    const auto [rows, columns, row_stride, step] = tile;
    if constexpr (Real<T>) {
      if (is_low_precision(type)) return stage_upcast({source, type}, tile, to);
    }
    for (Index row = 0; row < rows; ++row, from += row_stride, to += columns) {
      Index i = 0;
      for (const V value(*from); step == 0 && i < columns; i += V::width) value.store(to + i);
      for (; step == 1 && i + V::width <= columns; i += V::width) V::load(from + i).store(to + i);
      for (; i < columns; ++i) to[i] = from[i * step];
    }
  }

  static void stage_upcast(Address<const T> from, const Tile& tile, T* to) {
    const bool has_gaps = tile.column_stride == 1 && tile.row_stride > tile.columns;
    for (Index row = 0; row < tile.rows; ++row) {
      if (has_gaps) prefetch_run(from + (row + 2 * tile.rows) * tile.row_stride, tile.columns);
      upcast_run(from + row * tile.row_stride, tile.columns, tile.column_stride, to + row * tile.columns);
    }
  }

  static void unstage_rounded([[maybe_unused]] void* room, [[maybe_unused]] const Tile& tile, [[maybe_unused]] bool add,
                              [[maybe_unused]] void* target, [[maybe_unused]] Type type,
                              [[maybe_unused]] StochasticRounding rounding) {
    if constexpr (Real<T>) {
      const Index run = tile.is_dense() ? tile.rows * tile.columns : tile.columns;
      const Index step = tile.is_dense() ? 1 : tile.column_stride;
      for (Index done = 0, offset = 0; done < tile.rows * tile.columns; done += run, offset += tile.row_stride) {
        T* from = static_cast<T*>(room) + done;
        const Address<T> to = Address<T>(target, type) + offset;
        if (add) {
          T old[tile_bytes / sizeof(T)];
          upcast_run<T>(to, run, step, old);
          merge_run(old, run, Merge::Sum, from, 1);
        }
        round_run(from, static_cast<int>(run), to, step, rounding.from(offset));
      }
    }
  }

  static void stage_uniform([[maybe_unused]] const std::uint32_t* words, [[maybe_unused]] Index count,
                            [[maybe_unused]] void* room) {
    if constexpr (Real<T>) {
      for (Index i = 0; i < count; ++i) static_cast<T*>(room)[i] = to_uniform<T>(words[i]);
    }
  }

  [[gnu::noinline]] static T reduce_run(const T* values, Index count, Merge merge) {
    T result = neutral<T>(merge);
    Index i = 0;
    if (count >= 2 * V::width) {
      V even(result);
      V odd(result);
      for (; i + 2 * V::width <= count; i += 2 * V::width) {
        even = merged(even, V::load(values + i), merge);
        odd = merged(odd, V::load(values + i + V::width), merge);
      }
      T lanes[V::width];
      merged(even, odd, merge).store(lanes);
      for (const T lane : lanes) result = merged(result, lane, merge);
    }
    for (; i < count; ++i) result = merged(result, values[i], merge);
    return result;
  }

  template <Element To>
  [[gnu::noinline]] static void merge_run(const T* values, Index count, Merge merge, To* to, Index stride) {
    using W = Simd<To>;
    Index i = 0;
    for (; stride == 1 && i + W::width <= count; i += W::width) {
      To upcast[W::width];
      for (int j = 0; j < W::width; ++j) upcast[j] = values[i + j];
      merged(W::load(to + i), W::load(upcast), merge).store(to + i);
    }
    for (; i < count; ++i) to[i * stride] = merged<To>(to[i * stride], values[i], merge);
  }

  template <Element To>
  static void unstage(void* room, Tile tile, Merge merge, void* target) {
    T* from = static_cast<T*>(room);
    To* to = static_cast<To*>(target);
    while (tile.row_stride == 0 && tile.rows > 1) {
      const Index folded = tile.rows / 2;
      tile.rows -= folded;
      merge_run(from + tile.rows * tile.columns, folded * tile.columns, merge, from, 1);
    }
    for (Index row = 0; row < tile.rows; ++row, from += tile.columns, to += tile.row_stride) {
      if (tile.column_stride == 0) {
        *to = merged<To>(*to, reduce_run(from, tile.columns, merge), merge);
      } else {
        merge_run(from, tile.columns, merge, to, tile.column_stride);
      }
    }
  }

  template <Element To>
  static void clear(Merge merge, void* to, Index count, Index stride) {
    for (Index i = 0; i < count; ++i) static_cast<To*>(to)[i * stride] = neutral<To>(merge);
  }

  static void finish(const void* totals, const Tile& tile, Merge merge, bool add, void* target, Type type) {
    const Address<T> to(target, type);
    for (Index i = 0; i < tile.columns; ++i) {
      Total total = add ? to.get(i * tile.column_stride) : neutral<Total>(merge);
      for (Index task = 0; task < tile.rows; ++task) {
        total = merged(total, static_cast<const Total*>(totals)[task * tile.row_stride + i], merge);
      }
      to.set(i * tile.column_stride, static_cast<T>(total));
    }
  }

  template <Element U>
  SLIMGRAD_HOST_FN static U merged(U old, U fresh, Merge merge) {
    if (merge == Merge::Sum) return old + fresh;
    return merge == Merge::Largest && !outranks(fresh, old) ? old : fresh;
  }

  template <Lane W>
  SLIMGRAD_HOST_FN static W merged(W old, W fresh, Merge merge) {
    if (merge == Merge::Sum) return old + fresh;
    return merge == Merge::Largest ? max_or_nan(old, fresh) : fresh;
  }

  static constexpr TileOps ops{sizeof(T),      V::width,        stage,    stage_uniform, unstage<T>,
                               unstage<Total>, unstage_rounded, clear<T>, clear<Total>,  finish};
};

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
