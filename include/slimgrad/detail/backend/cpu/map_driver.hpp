#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "slimgrad/detail/backend/cpu/map_loop.hpp"
#include "slimgrad/detail/backend/cpu/map_plan.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/platform/workspace.hpp"

// Everything in `map` that does not depend on the kernel: broadcasting, strides, tails, reductions and threads.
// It is compiled once, which leaves each expression only one plain loop to compile.

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// A kernel and its loop.
struct BoundLoop {
  const void* kernel;
  decltype(MapLoop::run) run;
};

/// One thread's part of a map.
class MapTask {
 public:
  MapTask(const MapPlan& plan, BoundLoop loop, char* totals)
      : plan_(plan), ops_(plan.ops), loop_(loop), totals_(totals), room_(workspace()) {
    for (int i = 0; i < plan.operand_count; ++i) staged_[i] = {-1, 0, 0};
  }

  void run(int task) {
    Range ranges[max_rank];
    for (int axis = 0; axis < plan_.rank; ++axis) ranges[axis] = {0, plan_.lengths[axis]};
    const int split = plan_.split_axis;
    if (plan_.tasks > 1) ranges[split] = even_part(plan_.lengths[split], MapPlan::split_unit(split), task, plan_.tasks);
    for (int axis = 2; axis < plan_.rank; ++axis) position_[axis] = ranges[axis].begin;
    for (int carry = 0; carry < plan_.rank;) {
      run_matrix(ranges[1], ranges[0]);
      for (carry = 2; carry < plan_.rank && ++position_[carry] == ranges[carry].end; ++carry) {
        position_[carry] = ranges[carry].begin;
      }
    }
    for (int i = plan_.source_count; i < plan_.operand_count; ++i) flush(i);
  }

 private:
  static constexpr int most_tiles_summed = 32;  // A stage sums only in the precision of the elements.
  static constexpr Index stage_bytes = tile_bytes + 128;

  /// The tile that an operand's stage (its dense staging buffer) holds, so that a broadcast tile is not fetched again,
  /// and a reduced one can be added to.
  struct Staged {
    Index offset;
    Index rows;
    Index columns;

    friend bool operator==(const Staged&, const Staged&) = default;
  };

  [[gnu::noinline]] void run_matrix(Range down, Range across) {
    const Index tile_size = tile_bytes / ops_.size;
    Index most_columns = std::min(tile_size, across.end - across.begin);
    Index rows = 1;
    if (plan_.lengths[1] > 1) {
      // A transposed operand wants square tiles, so that each of its cache lines is used whole.
      for (int i = 0; i < plan_.operand_count; ++i) {
        if (plan_.strides[i][0] > 1) most_columns = std::min<Index>(most_columns, 64);
      }
      rows = tile_size / most_columns;
      if (rows > ops_.width) rows &= -ops_.width;
    }
    // Going down a panel of columns keeps the operands that repeat on every row in the cache.
    for (Index panel = across.begin; panel < across.end; panel += 8 * tile_size) {
      const Index end = std::min(across.end, panel + 8 * tile_size);
      for (position_[1] = down.begin; position_[1] < down.end; position_[1] += rows) {
        for (Index columns = 0, first = panel; first < end; first += columns) {
          columns = std::min(most_columns, end - first);
          if (rows == 1 && columns > 16 * ops_.width) columns &= -ops_.width;
          position_[0] = first;
          run_tile(std::min(rows, down.end - position_[1]), columns);
        }
      }
    }
  }

  /// A tile that is not a whole number of packets is staged and padded, so it goes through the same loop as the rest
  /// and gets the same bits.
  [[gnu::noinline]] void run_tile(Index rows, Index columns) {
    const Index padded = (rows * columns + ops_.width - 1) & -ops_.width;
    void* pointers[max_map_operands];
    bool adds[max_map_operands];
    // Long rows of whole packets are worth a call each, which uses them in place.
    const bool long_rows = (columns & (ops_.width - 1)) == 0 && columns * ops_.size >= 128;
    bool by_rows = false;
    Index row_bytes[max_map_operands];
    for (int i = 0; i < plan_.operand_count; ++i) {
      const MapOperand& operand = plan_.operands[i];
      const Tile tile = tile_of(i, rows, columns);
      Staged here{position_[0] * tile.column_stride + position_[1] * tile.row_stride, rows, columns};
      for (int axis = 2; axis < plan_.rank; ++axis) here.offset += position_[axis] * plan_.strides[i][axis];
      pointers[i] = stage(i);
      row_bytes[i] = columns * ops_.size;
      const bool dense = padded == rows * columns && tile.is_dense();
      if ((dense || (long_rows && tile.column_stride == 1 && tile.row_stride != 0)) && operand.data &&
          !plan_.is_private(i) && plan_.merges[i] != Merge::Largest && !is_low_precision(operand.type)) {
        pointers[i] = address(i, here.offset);
        row_bytes[i] = tile.row_stride * ops_.size;
        by_rows = by_rows || !dense;
        adds[i] = plan_.merges[i] == Merge::Sum;
      } else if (i < plan_.source_count) {
        if (staged_[i] != here) fetch(i, here, tile);
      } else if (!operand.data) {
        pointers[i] = nullptr;
        adds[i] = false;
      } else {
        adds[i] = staged_[i] == here && plan_.merges[i] == Merge::Sum && ++summed_[i] < most_tiles_summed;
        if (adds[i]) continue;
        flush(i);
        staged_[i] = here;
        summed_[i] = 0;
      }
    }
    loop_.run(loop_.kernel, pointers, adds, by_rows ? columns : padded);
    for (Index row = 1; by_rows && row < rows; ++row) {
      for (int i = 0; i < plan_.operand_count; ++i) {
        if (pointers[i] != nullptr) pointers[i] = static_cast<char*>(pointers[i]) + row_bytes[i];
      }
      loop_.run(loop_.kernel, pointers, adds, columns);
    }
    // Only a flush to private totals can be deferred: another target may be a view of the same memory.
    for (int i = plan_.source_count; i < plan_.operand_count; ++i) {
      if (!plan_.is_private(i)) flush(i);
    }
  }

  [[gnu::noinline]] void flush(int i) {
    if (staged_[i].offset < 0) return;
    const Index offset = std::exchange(staged_[i].offset, -1);
    const Tile tile = tile_of(i, staged_[i].rows, staged_[i].columns);
    const MapOperand& target = plan_.operands[i];
    if (plan_.is_private(i)) {
      ops_.unstage_to_totals(stage(i), tile, plan_.merges[i], totals_ + 8 * (plan_.private_start[i] + offset));
    } else if (is_low_precision(target.type)) {
      ops_.unstage_rounded(stage(i), tile, plan_.merges[i] == Merge::Sum, address(i, offset), target.type,
                           target.rounding.from(offset));
    } else {
      ops_.unstage(stage(i), tile, plan_.merges[i], address(i, offset));
    }
  }

  [[gnu::noinline]] void fetch(int i, const Staged& wanted, const Tile& tile) {
    staged_[i] = wanted;
    const Index offset = wanted.offset;
    const Index count = tile.rows * tile.columns;
    if (const MapOperand& source = plan_.operands[i]; source.noise) {
      const Index run = tile.column_stride == 1 ? tile.columns : 1;
      for (Index at = 0; at < count; at += run) {
        const Index position = at / tile.columns * tile.row_stride + at % tile.columns * tile.column_stride;
        fetch_noise(*source.noise, source.layout->offset + offset + position, run, stage(i) + at * ops_.size);
      }
    } else {
      ops_.stage(address(i, offset), source.type, tile.is_dense() ? Tile{1, count, 0, 1} : tile, stage(i));
    }
    // The last packet is filled with copies of an element, so a kernel that checks its lanes sees no invented values.
    if ((count & (ops_.width - 1)) != 0)
      ops_.stage(stage(i), Type::Float, {1, ops_.width, 0, 0}, stage(i) + count * ops_.size);
  }

  [[gnu::noinline]] void fetch_noise(RandomKey key, Index first, Index count, char* to) const {
    constexpr int blocks = 32;
    for (const Index end = first + count; first < end; first += count, to += count * ops_.size) {
      const RandomBlocks<blocks> random(key, first / 4);
      std::uint32_t words[4 * blocks];
      for (int block = 0; block < blocks; ++block) {
        for (int word = 0; word < 4; ++word) words[4 * block + word] = random.words[word][block];
      }
      count = std::min(end - first, Index{4} * blocks - first % 4);
      ops_.stage_uniform(words + first % 4, count, to);
    }
  }

  [[nodiscard]] char* stage(int i) const { return room_ + i * stage_bytes; }
  [[nodiscard]] char* address(int i, Index offset) const {
    return static_cast<char*>(plan_.operands[i].data) + offset * size_of(plan_.operands[i].type);
  }

  [[nodiscard]] Tile tile_of(int i, Index rows, Index columns) const {
    return {rows, columns, plan_.strides[i][1], plan_.strides[i][0]};
  }

  const MapPlan& plan_;
  const TileOps& ops_;
  BoundLoop loop_;
  char* totals_;
  char* room_;
  Index position_[max_rank];
  Staged staged_[max_map_operands];
  int summed_[max_map_operands];
};

/// Calls `visit(first element, its row-major position, count, stride)` for each evenly spaced run of a target.
template <std::invocable<void*, Index, Index, Index> Visit>
void for_each_run(const MapOperand& target, Visit visit) {
  const Layout& layout = *target.layout;
  const Index size = layout.shape.elements();
  if (layout.is_dense() || size == 0) return visit(target.data, 0, size, 1);
  const Index length = layout.shape[-1];
  Odometer row(drop_last(layout.shape));
  for (Index first = 0; first < size; first += length, row.advance()) {
    visit(static_cast<char*>(target.data) + row.offset(layout.strides) * size_of(target.type), first, length,
          layout.strides[layout.shape.rank() - 1]);
  }
}

[[gnu::noinline]] inline void run_plan(BoundLoop loop, const Shape& shape, const MapOperand* operands, int sources,
                                       int targets, const TileOps& ops) {
  const MapPlan plan(shape, operands, sources, targets, ops);
  char* const totals = plan.private_size > 0 ? workspace<"map totals">(8 * plan.private_size * plan.tasks) : nullptr;
  const auto totals_of = [&](int task, int i) {
    return totals + 8 * (task * plan.private_size + plan.private_start[i]);
  };

  for (int i = sources; i < plan.operand_count; ++i) {
    for (int task = 0; plan.is_private(i) && task < plan.tasks; ++task) {
      ops.clear_totals(plan.merges[i], totals_of(task, i), operands[i].layout->shape.elements(), 1);
    }
    if (plan.is_private(i) || plan.merges[i] == Merge::Replace || operands[i].write == Write::Add) continue;
    for_each_run(operands[i],
                 [&](void* to, Index, Index count, Index stride) { ops.clear(plan.merges[i], to, count, stride); });
  }
  if (shape.elements() > 0) {
    run_tasks(plan.tasks, [&](int task) { MapTask(plan, loop, totals + 8 * plan.private_size * task).run(task); });
  }
  for (int i = sources; i < plan.operand_count; ++i) {
    if (!plan.is_private(i)) continue;
    for_each_run(operands[i], [&](void* to, Index first, Index count, Index stride) {
      ops.finish(totals_of(0, i) + 8 * first, {plan.tasks, count, plan.private_size, stride}, plan.merges[i],
                 operands[i].write == Write::Add, to, operands[i].type);
    });
  }
}

using Driver = void (*)(BoundLoop loop, const Shape& shape, const MapOperand* operands, int sources, int targets,
                        const TileOps& ops);

/// A low-precision target cannot hold a running sum. So a map that reduces to one that is too large for private totals
/// is cut along that target's first axis, until each part is small enough. The other targets get a pass of their own.
[[gnu::cold, gnu::noinline]] inline void drive_in_parts(BoundLoop loop, const Shape& shape, const MapOperand* operands,
                                                        int sources, int targets, const TileOps& ops,
                                                        const MapOperand* large, Driver drive) {
  MapOperand parts[max_map_operands];
  const Shape& kept = large->layout->shape;
  int axis = -kept.rank();
  while (kept[axis] == 1) ++axis;
  const Index step = std::max<Index>(1, MapPlan::private_limit / (kept.elements() / kept[axis]));
  for (Index first = 0; first < kept[axis]; first += step) {
    const Index count = std::min(step, kept[axis] - first);
    Layout layouts[max_map_operands];
    for (int i = 0; i < sources + targets; ++i) {
      MapOperand& part = parts[i] = operands[i];
      Layout& layout = layouts[i] = *std::exchange(part.layout, layouts + i);
      const int own = layout.shape.rank() + axis;
      if (i >= sources && operands + i != large) part.data = nullptr;
      if (own < 0 || layout.shape[own] == 1) continue;
      layout = layout.sliced(own, first, first + count);
      if (part.data != nullptr)
        part.data = static_cast<char*>(part.data) + std::exchange(layout.offset, 0) * size_of(part.type);
    }
    drive(loop, with_length(shape, axis, count), parts, sources, targets, ops);
  }
  std::copy_n(operands, sources + targets, parts);
  parts[large - operands].data = nullptr;
  if (std::any_of(parts + sources, parts + sources + targets,
                  [](const MapOperand& target) { return target.data != nullptr; })) {
    drive(loop, shape, parts, sources, targets, ops);
  }
}

[[gnu::noinline]] inline void drive_map(BoundLoop loop, const Shape& shape, const MapOperand* operands, int sources,
                                        int targets, const TileOps& ops) {
  for (const MapOperand* target = operands + sources; target < operands + sources + targets; ++target) {
    if (!is_low_precision(target->type) || target->data == nullptr) continue;
    const Index size = target->layout->shape.elements();
    if (size > MapPlan::private_limit && size != shape.elements())
      return drive_in_parts(loop, shape, operands, sources, targets, ops, target, drive_map);
  }
  run_plan(loop, shape, operands, sources, targets, ops);
}

template <Arithmetic T>
void map(const MapCall<T>& call) {
  using Kind = typename Source<T>::Kind;
  MapOperand operands[max_map_operands];
  MapOperand* next = operands;
  for (const Source<T>& source : call.sources) {
    // Sources are only ever read.
    void* data = const_cast<void*>(source.kind == Kind::Constant ? &source.constant : source.data.raw);
    *next++ = {data,          &source.layout,   source.kind == Kind::Noise ? &source.key : nullptr,
               Write::Assign, source.data.type, {}};
  }
  for (const auto& [view, write, rounding] : call.targets) {
    *next++ = {view.data().raw, &view.layout(), nullptr, write, view.data().type, rounding};
  }
  // The loop may come from a build with wider packets.
  TileOps ops = Tiles<T>::ops;
  ops.width = std::max(ops.width, call.loop.width);
  drive_map({call.kernel, call.loop.run}, call.shape, operands, static_cast<int>(call.sources.size()),
            static_cast<int>(call.targets.size()), ops);
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
