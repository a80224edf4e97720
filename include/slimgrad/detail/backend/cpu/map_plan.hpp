#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "slimgrad/detail/backend/cpu/tile.hpp"
#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/platform/threads.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// A Source or a Target without its element type.
struct MapOperand {
  void* data;  // Null for noise, and for a target that is skipped.
  const Layout* layout;
  const RandomKey* noise;
  Write write;
  Type type;
  StochasticRounding rounding;
};

/// The loops of one `map`: axes merged as far as every operand allows, and divided among threads. Nothing here depends
/// on where buffers lie, so results repeat exactly.
struct MapPlan {
  /// A reduced target up to this size is summed privately by each thread, in double.
  static constexpr Index private_limit = Index{16} << 10;
  static constexpr double elements_per_task = 16 << 10;

  const MapOperand* operands;  // Sources first.
  int source_count;
  int operand_count;
  const TileOps& ops;

  // Axes run from the innermost: 0 is a tile's columns and 1 its rows.
  int rank = 0;
  Index lengths[max_rank];
  Index strides[max_map_operands][max_rank];

  Merge merges[max_map_operands];
  Index private_start[max_map_operands];  // -1 for a target that is written in place
  Index private_size = 0;

  int split_axis = 0;
  int tasks = 1;

  MapPlan(const Shape& shape, const MapOperand* all, int sources, int targets, const TileOps& type)
      : operands(all), source_count(sources), operand_count(sources + targets), ops(type) {
    Index private_stride[max_map_operands];
    const Index elements = shape.elements();
    for (int i = 0; i < operand_count; ++i) {
      const Index size = is_written(i) ? all[i].layout->shape.elements() : elements;
      merges[i] = size != elements || all[i].write == Write::Add ? Merge::Sum : Merge::Replace;
      if (size != elements && all[i].write == Write::AssignMax) merges[i] = Merge::Largest;
      private_start[i] = size != elements && size <= private_limit ? private_size : -1;
      private_stride[i] = 1;
      if (is_private(i)) private_size += round_up(size, 8);
    }
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      lengths[rank] = shape.begin()[axis];
      if (lengths[rank] == 1) continue;
      bool joins = rank > 0;
      for (int i = 0; i < operand_count; ++i) {
        Index stride = all[i].layout->broadcast_stride(axis, shape.rank());
        if (is_private(i) && stride != 0) stride = std::exchange(private_stride[i], private_stride[i] * lengths[rank]);
        strides[i][rank] = stride;
        joins = joins && stride == strides[i][rank - 1] * lengths[rank - 1];
      }
      if (joins) {
        lengths[rank - 1] *= lengths[rank];
      } else {
        ++rank;
      }
    }
    for (; rank < 2; ++rank) {
      lengths[rank] = 1;
      for (int i = 0; i < operand_count; ++i) strides[i][rank] = 0;
    }
    // Each task clears and hands in private totals of its own.
    const auto work = static_cast<double>(elements);
    const int threads = tasks_for(work, elements_per_task);
    split(threads, elements > 1024 * private_size ? fine_tasks_for(work, elements_per_task) : threads);
  }

  [[nodiscard]] bool is_written(int i) const { return i >= source_count && operands[i].data != nullptr; }
  [[nodiscard]] bool is_private(int i) const { return private_start[i] >= 0; }
  static Index split_unit(int axis) { return axis == 0 ? 64 : 1; }

 private:
  /// Takes the outermost axis that gives every thread a nearly even part, or else the longest that is safe.
  void split(int wanted, int most) {
    Index best = 1;
    for (int axis = rank - 1; wanted > 1 && axis >= 0 && best < Index{8} * wanted; --axis) {
      const Index units = lengths[axis] / split_unit(axis);
      if (units <= best || !is_safe_to_split(axis)) continue;
      best = units;
      split_axis = axis;
    }
    // Short runs of a row would waste cache lines and prefetches.
    tasks =
        static_cast<int>(std::min<Index>(split_axis == 0 ? std::clamp<Index>(best / 64, wanted, most) : most, best));
  }

  [[nodiscard]] bool is_safe_to_split(int axis) const {
    for (int i = source_count; i < operand_count; ++i) {
      if (!is_written(i) || is_private(i)) continue;
      if (strides[i][axis] == 0) return false;
      for (int j = source_count; j < i; ++j) {
        if (is_written(j) && !is_private(j) && collide(i, j, axis)) return false;
      }
    }
    return true;
  }

  /// Whether two targets, which may be views of one gradient, can overlap at different positions of `axis`.
  [[nodiscard]] bool collide(int a, int b, int axis) const {
    const auto address = [this](int i) { return reinterpret_cast<std::intptr_t>(operands[i].data); };
    if (address(b) < address(a)) std::swap(a, b);
    const Index gap = (address(b) - address(a)) / size_of(operands[a].type);
    Index reach = 0;
    bool same_strides = true;
    for (int i = 0; i < rank; ++i) {
      reach += (lengths[i] - 1) * strides[a][i];
      same_strides = same_strides && strides[a][i] == strides[b][i];
    }
    const Index step = strides[a][axis];
    return gap <= reach && (!same_strides || (gap > 0 && gap + reach - (lengths[axis] - 1) * step >= step));
  }
};

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
