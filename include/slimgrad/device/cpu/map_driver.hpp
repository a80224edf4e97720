#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <type_traits>
#include <vector>

#include "slimgrad/device/cpu/map_plan.hpp"
#include "slimgrad/device/cpu/tile.hpp"

// Everything in `map` that does not depend on the kernel: broadcasting, strides, tails, reductions and threads.
// It is compiled once for each element type, which leaves each expression only one plain loop to compile.

namespace slimgrad::detail::cpu {

/// Runs a kernel over `count` dense elements, a whole number of packets. Null targets are skipped.
template <Element T>
struct MapLoop {
  const void* kernel;
  void (*run)(const void* kernel, const T* const* sources, T* const* targets, const bool* adds, Index count);
};

template <Element T>
using PrivateSum = std::conditional_t<Real<T>, double, T>;

inline namespace SLIMGRAD_ISA {

/// One thread's share of a map.
template <Element T>
class MapTask {
 public:
  MapTask(const MapPlan<T>& plan, MapLoop<T> loop, PrivateSum<T>* sums)
      : plan_(plan), loop_(loop), sums_(sums), room_(workspace<T>()) {
    std::fill_n(staged_.begin(), plan.source_count, Staged{-1, 0, 0});
  }

  void run(int task) {
    std::array<Range, max_rank> ranges;
    for (int axis = 0; axis < plan_.rank; ++axis) ranges[axis] = {0, plan_.lengths[axis]};
    const int split = plan_.split_axis;
    if (plan_.tasks > 1) ranges[split] = share(plan_.lengths[split], plan_.split_unit(split), task, plan_.tasks);

    // A transposed operand wants square tiles, so that each of its cache lines is used whole.
    Index columns = std::min(tile_size, ranges[0].end - ranges[0].begin);
    for (int i = 0; i < plan_.operand_count; ++i) {
      if (plan_.strides[i][0] > 1 && plan_.lengths[1] > 1) columns = std::min<Index>(columns, 64);
    }
    const Index rows = plan_.lengths[1] > 1 ? tile_size / columns : 1;

    Strides position;
    for (int axis = 2; axis < plan_.rank; ++axis) position[axis] = ranges[axis].begin;
    for (int carry = 0; carry < plan_.rank;) {
      // Going down a panel of columns keeps the operands that repeat on every row in the cache.
      for (Index panel = ranges[0].begin; panel < ranges[0].end; panel += panel_size) {
        const Index end = std::min(ranges[0].end, panel + panel_size);
        for (position[1] = ranges[1].begin; position[1] < ranges[1].end; position[1] += rows) {
          for (position[0] = panel; position[0] < end; position[0] += columns) {
            run_tile(position, std::min(rows, ranges[1].end - position[1]), std::min(columns, end - position[0]));
          }
        }
      }
      for (carry = 2; carry < plan_.rank && ++position[carry] == ranges[carry].end; ++carry) {
        position[carry] = ranges[carry].begin;
      }
    }
  }

 private:
  static constexpr Index width = Simd<T>::width;
  static constexpr Index tile_size = 4096 / sizeof(T);
  static constexpr Index panel_size = 8 * tile_size;
  static constexpr Index stage_size = tile_size + 128 / sizeof(T);

  /// What a source's stage holds, so that a broadcast tile is not fetched again.
  struct Staged {
    Index offset;
    Index rows;
    Index columns;

    friend bool operator==(const Staged&, const Staged&) = default;
  };

  [[nodiscard]] T* stage(int operand) const { return room_ + operand * stage_size; }

  [[nodiscard]] Tile tile_of(int operand, Index rows, Index columns) const {
    return {rows, columns, plan_.strides[operand][1], plan_.strides[operand][0]};
  }

  void run_tile(const Strides& position, Index rows, Index columns) {
    const Index count = rows * columns;
    for (int i = 0; i < plan_.operand_count; ++i) {
      offsets_[i] = 0;
      for (int axis = 0; axis < plan_.rank; ++axis) offsets_[i] += position[axis] * plan_.strides[i][axis];
      if (i < plan_.source_count) {
        from_[i] = fetch(i, tile_of(i, rows, columns));
      } else {
        aim(i, tile_of(i, rows, columns));
      }
    }
    const Index body = count / width * width;
    if (body > 0) run_loop(from_.data(), to_.data(), body);
    if (body < count) run_tail(body, count - body);
    for (int i = plan_.source_count; i < plan_.operand_count; ++i) {
      if (to_[i] == stage(i)) unstage(i, tile_of(i, rows, columns));
    }
  }

  void run_loop(const T* const* from, T* const* to, Index count) const {
    loop_.run(loop_.kernel, from, to + plan_.source_count, adds_.data() + plan_.source_count, count);
  }

  const T* fetch(int i, const Tile& tile) {
    using Kind = typename Source<T>::Kind;
    const Source<T>& source = plan_.sources[i];
    if (source.kind == Kind::Memory && tile.is_dense()) return source.data + offsets_[i];
    const Staged wanted{offsets_[i], tile.rows, tile.columns};
    if (std::exchange(staged_[i], wanted) == wanted) return stage(i);
    if (source.kind != Kind::Noise) {
      stage_memory(source.kind == Kind::Memory ? source.data + offsets_[i] : &source.constant, tile, stage(i));
    } else if constexpr (Real<T>) {
      stage_noise(source.key, source.layout.offset + offsets_[i], tile, stage(i));
    }
    return stage(i);
  }

  [[nodiscard]] bool combines(int i) const { return plan_.reduced[i] || plan_.target(i).write == Write::Add; }

  void aim(int i, const Tile& tile) {
    const Target<T>& target = plan_.target(i);
    const bool direct = tile.is_dense() && !plan_.is_private(i) && target.write != Write::StoreMax;
    adds_[i] = direct && combines(i);
    to_[i] = nullptr;
    if (target) to_[i] = direct ? target.view.data() + offsets_[i] : stage(i);
  }

  /// The last few elements go through the same loop as the rest, padded with zeros, so they get the same bits.
  void run_tail(Index first, Index count) {
    T padded[max_map_operands][width];
    std::array<T*, max_map_operands> pointers;
    for (int i = 0; i < plan_.source_count; ++i) {
      pointers[i] = padded[i];
      Simd<T>(0).store(padded[i]);
      for (Index j = 0; j < width && j < count; ++j) padded[i][j] = from_[i][first + j];
    }
    for (int i = plan_.source_count; i < plan_.operand_count; ++i) {
      pointers[i] = to_[i] ? padded[i] : nullptr;
      Simd<T>(0).store(padded[i]);
    }
    run_loop(pointers.data(), pointers.data(), width);
    for (int i = plan_.source_count; i < plan_.operand_count; ++i) {
      for (Index j = 0; to_[i] && j < count; ++j) {
        to_[i][first + j] = adds_[i] ? to_[i][first + j] + padded[i][j] : padded[i][j];
      }
    }
  }

  void unstage(int i, const Tile& tile) {
    const Target<T>& target = plan_.target(i);
    const auto combine_into = [&]<Element Sum>(Sum* to) {
      if (target.write == Write::StoreMax) return unstage_combining<true>(stage(i), tile, to + offsets_[i]);
      unstage_combining<false>(stage(i), tile, to + offsets_[i]);
    };
    if (plan_.is_private(i)) return combine_into(sums_ + plan_.private_start[i]);
    if (combines(i)) return combine_into(target.view.data());
    unstage_storing(stage(i), tile, target.view.data() + offsets_[i]);
  }

  const MapPlan<T>& plan_;
  MapLoop<T> loop_;
  PrivateSum<T>* sums_;
  T* room_;
  std::array<Staged, max_map_operands> staged_;
  std::array<Index, max_map_operands> offsets_;
  std::array<const T*, max_map_operands> from_;
  std::array<T*, max_map_operands> to_;
  std::array<bool, max_map_operands> adds_;
};

/// Calls `visit(element, its row-major position)` for a view of any strides.
template <Element T, std::invocable<T&, Index> Visit>
void for_each_element(const View<T>& view, Visit visit) {
  const Index count = view.size();
  if (view.layout().is_dense()) {
    for (Index i = 0; i < count; ++i) visit(view.data()[i], i);
    return;
  }
  Odometer odometer(view.shape());
  for (Index i = 0; i < count; ++i, odometer.advance()) visit(view.data()[odometer.offset(view.layout().strides)], i);
}

template <Element T>
void clear_for_reduction(const Target<T>& target) {
  if (!target || target.write == Write::Add) return;
  const T start = neutral<T>(target.write == Write::StoreMax);
  for_each_element(target.view, [start](T& element, Index) { element = start; });
}

/// Joins the threads' private sums, in the order of the tasks.
template <Element T>
void finish_reduction(const Target<T>& target, const PrivateSum<T>* sums, Index task_stride, int tasks) {
  for_each_element(target.view, [&](T& element, Index i) {
    PrivateSum<T> sum = sums[i];
    for (int task = 1; task < tasks; ++task) {
      const PrivateSum<T> part = sums[task * task_stride + i];
      sum = target.write == Write::StoreMax ? combine<true>(sum, part) : sum + part;
    }
    element = static_cast<T>(target.write == Write::Add ? element + sum : sum);
  });
}

template <Element T>
[[gnu::noinline]] void drive_map(MapLoop<T> loop, const Shape& shape, std::span<const Source<T>> sources,
                                 std::span<const Target<T>> targets) {
  if (shape.elements() == 0) {
    for (const Target<T>& target : targets) clear_for_reduction(target);
    return;
  }
  const MapPlan<T> plan(shape, sources, targets);
  thread_local std::vector<PrivateSum<T>> room;
  if (std::ssize(room) < plan.tasks * plan.private_size) room.resize(plan.tasks * plan.private_size);
  PrivateSum<T>* sums = room.data();
  for (int i = plan.source_count; i < plan.operand_count; ++i) {
    const Target<T>& target = plan.target(i);
    if (plan.reduced[i] && !plan.is_private(i)) clear_for_reduction(target);
    for (int task = 0; plan.is_private(i) && task < plan.tasks; ++task) {
      std::fill_n(sums + task * plan.private_size + plan.private_start[i], target.view.size(),
                  neutral<PrivateSum<T>>(target.write == Write::StoreMax));
    }
  }
  run_tasks(plan.tasks, [&](int task) { MapTask<T>(plan, loop, sums + task * plan.private_size).run(task); });
  for (int i = plan.source_count; i < plan.operand_count; ++i) {
    if (!plan.is_private(i)) continue;
    finish_reduction(plan.target(i), sums + plan.private_start[i], plan.private_size, plan.tasks);
  }
}

}  // namespace SLIMGRAD_ISA
}  // namespace slimgrad::detail::cpu
