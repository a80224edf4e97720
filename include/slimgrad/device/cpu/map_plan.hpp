#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <utility>

#include "slimgrad/device/cpu/threads.hpp"
#include "slimgrad/device/operands.hpp"

namespace slimgrad::detail::cpu {

inline constexpr int max_map_operands = 20;

/// The loops of one `map`: axes merged as far as every operand allows, and shared out among threads.
/// Operands are numbered sources first. Nothing here depends on addresses, so results repeat exactly.
template <Element T>
struct MapPlan {
  /// A reduced target up to this size is summed privately by each thread, in double.
  static constexpr Index private_limit = Index{16} << 10;
  static constexpr double elements_per_task = 16 << 10;

  std::span<const Source<T>> sources;
  std::span<const Target<T>> targets;
  int source_count;
  int operand_count;

  // Axes run from the innermost: 0 is a tile's columns and 1 its rows.
  int rank = 0;
  Strides lengths;
  std::array<Strides, max_map_operands> strides;

  std::array<bool, max_map_operands> reduced;
  std::array<Index, max_map_operands> private_start;  // -1 for a target that is written where it lies
  Index private_size = 0;

  int split_axis = 0;
  int tasks = 1;

  MapPlan(const Shape& shape, std::span<const Source<T>> from, std::span<const Target<T>> to)
      : sources(from),
        targets(to),
        source_count(static_cast<int>(from.size())),
        operand_count(static_cast<int>(from.size() + to.size())) {
    std::array<const Layout*, max_map_operands> layouts;
    std::array<Index, max_map_operands> private_stride;
    const Index elements = shape.elements();
    for (int i = 0; i < operand_count; ++i) {
      layouts[i] = i < source_count ? &sources[i].layout : &target(i).view.layout();
      reduced[i] = i >= source_count && target(i) && target(i).view.size() < elements;
      private_start[i] = reduced[i] && target(i).view.size() <= private_limit ? private_size : -1;
      private_stride[i] = 1;
      if (is_private(i)) private_size += round_up(target(i).view.size(), 8);
    }
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      lengths[rank] = shape.begin()[axis];
      if (lengths[rank] == 1) continue;
      bool merges = rank > 0;
      for (int i = 0; i < operand_count; ++i) {
        Index stride = i < source_count || target(i) ? layouts[i]->broadcast_stride(axis, shape.rank()) : 0;
        if (is_private(i) && stride != 0) stride = std::exchange(private_stride[i], private_stride[i] * lengths[rank]);
        strides[i][rank] = stride;
        merges = merges && stride == strides[i][rank - 1] * lengths[rank - 1];
      }
      if (merges) {
        lengths[rank - 1] *= lengths[rank];
      } else {
        ++rank;
      }
    }
    for (; rank < 2; ++rank) {
      lengths[rank] = 1;
      for (int i = 0; i < operand_count; ++i) strides[i][rank] = 0;
    }
    split(tasks_for(static_cast<double>(elements), elements_per_task));
  }

  [[nodiscard]] const Target<T>& target(int operand) const { return targets[operand - source_count]; }
  [[nodiscard]] bool is_private(int operand) const { return private_start[operand] >= 0; }
  [[nodiscard]] Index split_unit(int axis) const { return axis == 0 ? 64 : 1; }

 private:
  /// Takes the outermost axis that gives every thread a nearly even share, or else the longest that is safe.
  void split(int wanted) {
    Index best = 1;
    for (int axis = rank - 1; wanted > 1 && axis >= 0 && best < Index{8} * wanted; --axis) {
      const Index units = lengths[axis] / split_unit(axis);
      if (units <= best || !is_safe_to_split(axis)) continue;
      best = units;
      split_axis = axis;
    }
    tasks = static_cast<int>(std::min<Index>(wanted, best));
  }

  [[nodiscard]] bool is_safe_to_split(int axis) const {
    for (int i = source_count; i < operand_count; ++i) {
      if (!target(i) || is_private(i)) continue;
      if (strides[i][axis] == 0) return false;
      for (int j = source_count; j < i; ++j) {
        if (target(j) && !is_private(j) && collide(i, j, axis)) return false;
      }
    }
    return true;
  }

  /// Whether two targets, which may be views of one gradient, can meet at different positions of `axis`.
  [[nodiscard]] bool collide(int a, int b, int axis) const {
    if (std::less<>()(target(b).view.data(), target(a).view.data())) std::swap(a, b);
    const T* low = target(a).view.data();
    const T* high = target(b).view.data();
    Index reach = 0;
    for (int i = 0; i < rank; ++i) reach += (lengths[i] - 1) * strides[a][i];
    if (std::less<>()(low + reach, high)) return false;
    if (!std::equal(strides[a].begin(), strides[a].begin() + rank, strides[b].begin())) return true;
    const Index step = strides[a][axis];
    return low != high && (high - low) + reach - (lengths[axis] - 1) * step >= step;
  }
};

}  // namespace slimgrad::detail::cpu
