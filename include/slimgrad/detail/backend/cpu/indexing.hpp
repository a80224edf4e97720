#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <utility>

#include "slimgrad/detail/backend/lane.hpp"
#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/platform/dispatch.hpp"
#include "slimgrad/detail/platform/threads.hpp"

// The primitives that mix element types: gather, scatter, argmax and conversion.

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// Calls `row(offsets, steps, length)` for each run along the last axis of `shape`, with one offset and one step for
/// each layout. Layouts broadcast.
template <std::size_t Count, class Row>
  requires std::invocable<Row, std::array<Index, Count>, std::array<Index, Count>, Index>
void for_each_row(const Shape& shape, const std::array<Layout, Count>& layouts, int tasks, Row row) {
  if (shape.elements() == 0) return;
  const int rank = shape.rank();
  std::array<Strides, Count> strides{};
  std::array<Index, Count> steps{};
  for (std::size_t i = 0; i < Count; ++i) {
    for (int axis = 0; axis < rank; ++axis) steps[i] = strides[i][axis] = layouts[i].broadcast_stride(axis, rank);
  }
  const Shape outer = drop_last(shape);
  run_tasks(tasks, [&](int task) {
    const Range mine = even_part(outer.elements(), 1, task, tasks);
    Odometer at(outer, mine.begin);
    for (Index index = mine.begin; index < mine.end; ++index, at.advance()) {
      std::array<Index, Count> offsets;
      for (std::size_t i = 0; i < Count; ++i) offsets[i] = at.offset(strides[i]);
      row(offsets, steps, rank > 0 ? shape[-1] : 1);
    }
  });
}

inline int tasks_for_copying(Index elements) { return tasks_for(static_cast<double>(elements), 32 << 10); }

/// Calls `visit(offset in table, offset in picked)` for each element of `picked`, with -1 for an ignored id.
template <std::invocable<Index, Index> Visit>
void for_each_id(Layout table, const Ids& ids, const Layout& picked, int tasks, Visit visit) {
  const Index jump = std::exchange(table.strides[ids.axis], 0);
  const auto position = [all = ids.view.data(), range = IdRange(ids, table.shape[ids.axis])](Index at) {
    return range.position(all[at]);
  };
  for_each_row<3>(picked.shape, {table, ids.view.layout(), picked}, tasks, [&](auto at, auto step, Index length) {
    if (const Index id = position(at[1]); step[0] == 1 && step[1] == 0 && step[2] == 1) {
      for (Index i = 0; id < 0 && i < length; ++i) visit(-1, at[2] + i);
      for (Index i = 0; id >= 0 && i < length; ++i) visit(at[0] + id * jump + i, at[2] + i);
      return;
    }
    for (Index i = 0; i < length; ++i) {
      const Index id = position(at[1] + i * step[1]);
      visit(id < 0 ? -1 : at[0] + i * step[0] + id * jump, at[2] + i * step[2]);
    }
  });
}

template <Element T>
void gather(const Region<const T>& table, const Ids& ids, const Region<T>& picked) {
  for_each_id(table.layout(), ids, picked.layout(), tasks_for_copying(picked.size()),
              [from = table.data(), to = picked.data()](Index i, Index j) { to.set(j, i < 0 ? T{0} : from.get(i)); });
}

// One thread, because ids repeat and the order of the additions must be fixed.
template <Element T>
void scatter_add(const Region<const T>& picked, const Ids& ids, const Region<T>& table) {
  for_each_id(table.layout(), ids, picked.layout(), 1, [from = picked.data(), to = table.data()](Index i, Index j) {
    if (i >= 0) to.set(i, to.get(i) + from.get(j));
  });
}

inline void find_bad_id(const Ids& ids, Index limit, BadId& bad) {
  const IdRange range(ids, limit);
  for_each_row<1>(ids.view.shape(), {ids.view.layout()}, 1, [&](auto at, auto step, Index length) {
    for (Index i = 0; i < length && !bad.found; ++i) {
      if (const Index id = ids.view.data()[at[0] + i * step[0]]; range.rejects(id)) bad = {true, id};
    }
  });
}

template <Element T>
void argmax(const Region<const T>& x, const View<std::int64_t>& positions) {
  for_each_row<2>(x.shape(), {x.layout(), positions.layout()}, tasks_for_copying(x.size()),
                  [&](auto at, auto step, Index length) {
                    const Address<const T> row = x.data() + at[0];
                    Index best = 0;
                    for (Index i = 1; i < length; ++i) {
                      if (outranks(row.get(i * step[0]), row.get(best * step[0]))) best = i;
                    }
                    positions.data()[at[1]] = best;
                  });
}

template <Element From, Element To>
void convert(const Region<const From>& from, const Target<To>& to) {
  const bool add = to.write == Write::Add;
  for_each_row<2>(from.shape(), {from.layout(), to.view.layout()}, tasks_for_copying(from.size()),
                  [&](auto at, auto step, Index length) {
                    for (Index i = 0; i < length; ++i) {
                      const Address<To> result = to.view.data() + (at[1] + i * step[1]);
                      const To value = converted<To>(from.data().get(at[0] + i * step[0]));
                      result.set(0, add ? result.get(0) + value : value);
                    }
                  });
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
