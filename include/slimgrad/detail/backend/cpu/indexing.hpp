#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

#include "slimgrad/detail/backend/lane.hpp"
#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/platform/dispatch.hpp"
#include "slimgrad/detail/platform/threads.hpp"

// The primitives that mix element types: gather, scatter, argmax and conversion; and running sums.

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

/// Calls `visit(offset in table, offset in picked, length)` for runs of elements that cover `picked`, with -1 for an
/// ignored id.
template <Element T, std::invocable<Index, Index, Index> Visit>
void for_each_id(const Region<const T>& all, const Ids& ids, const Layout& picked, int tasks, Visit visit) {
  Layout table = all.layout();
  const Index jump = std::exchange(table.strides[ids.axis], 0);
  const auto position = [list = ids.view.data(), range = IdRange(ids, table.shape[ids.axis])](Index at) {
    return range.position(list[at]);
  };
  // The processor cannot foresee which rows of a large table come next.
  constexpr Index lead = 8;
  const Index foreseen = ids.view.layout().is_dense() ? ids.view.size() - lead : 0;
  for_each_row<3>(picked.shape, {table, ids.view.layout(), picked}, tasks, [&](auto at, auto step, Index length) {
    if (const Index id = position(at[1]); step[0] == 1 && step[1] == 0 && step[2] == 1) {
      const Index later = at[1] < foreseen ? position(at[1] + lead) : -1;
      for (Index i = 0; later >= 0 && i < std::min<Index>(length, 128); i += 16)
        SLIMGRAD_PREFETCH((all.data() + (at[0] + later * jump + i)).raw);
      return visit(id < 0 ? -1 : at[0] + id * jump, at[2], length);
    }
    for (Index i = 0; i < length; ++i) {
      const Index id = position(at[1] + i * step[1]);
      visit(id < 0 ? -1 : at[0] + i * step[0] + id * jump, at[2] + i * step[2], 1);
    }
  });
}

template <Element T>
void copy_run(Address<const T> from, Address<T> to, Index count) {
  if (count > 1 && from.type == to.type) return void(std::memcpy(to.raw, from.raw, bytes_of(to.type, count)));
  for (Index i = 0; i < count; ++i) to.set(i, from.get(i));
}

template <Element T>
void add_run(Address<const T> from, Address<T> to, Index count) {
  if (is_low_precision(from.type) || is_low_precision(to.type)) {
    for (Index i = 0; i < count; ++i) to.set(i, to.get(i) + from.get(i));
  } else {
    std::transform(from.as(), from.as() + count, to.as(), to.as(), std::plus());
  }
}

template <Element T>
void gather(const Region<const T>& table, const Ids& ids, const Region<T>& picked) {
  for_each_id<T>(table, ids, picked.layout(), tasks_for_copying(picked.size()),
                 [from = table.data(), to = picked.data()](Index i, Index j, Index count) {
                   if (i >= 0) return copy_run<T>(from + i, to + j, count);
                   for (Index n = 0; n < count; ++n) to.set(j + n, 0);
                 });
}

// Adding takes one thread, because ids repeat and the order of the additions must be fixed.
template <Element T>
void scatter(const Region<const T>& picked, const Ids& ids, const Region<T>& table, bool adds) {
  for_each_id<T>(table, ids, picked.layout(), adds ? 1 : tasks_for_copying(picked.size()),
                 [adds, from = picked.data(), to = table.data()](Index i, Index j, Index count) {
                   if (i < 0) return;
                   adds ? add_run<T>(from + j, to + i, count) : copy_run<T>(from + j, to + i, count);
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
  const Index count = positions.shape()[-1];
  for_each_row<2>(x.shape(), {x.layout(), positions.layout()}, tasks_for_copying(x.size()),
                  [&](auto at, auto step, Index length) {
                    const Address<const T> row = x.data() + at[0];
                    const auto ranks_higher = [&](Index a, Index b) {
                      return a < b ? !outranks(row.get(b * step[0]), row.get(a * step[0]))
                                   : outranks(row.get(a * step[0]), row.get(b * step[0]));
                    };
                    // A heap of the best so far, with the least of them first.
                    std::int64_t* const best = positions.data() + at[1];
                    std::iota(best, best + count, 0);
                    std::make_heap(best, best + count, ranks_higher);
                    T least = row.get(best[0] * step[0]);
                    for (Index i = count; i < length; ++i) {
                      if (!outranks(row.get(i * step[0]), least)) continue;
                      std::pop_heap(best, best + count, ranks_higher);
                      best[count - 1] = i;
                      std::push_heap(best, best + count, ranks_higher);
                      least = row.get(best[0] * step[0]);
                    }
                    std::sort_heap(best, best + count, ranks_higher);
                  });
}

template <Element T>
void accumulate(const Region<const T>& x, bool backwards, const Target<T>& to) {
  for_each_row<2>(x.shape(), {x.layout(), to.view.layout()}, tasks_for_copying(x.size()),
                  [&](auto at, auto step, Index length) {
                    std::conditional_t<Real<T>, double, T> sum = 0;
                    for (Index n = 0; n < length; ++n) {
                      const Index i = backwards ? length - 1 - n : n;
                      const Address<T> result = to.view.data() + (at[1] + i * step[1]);
                      sum += x.data().get(at[0] + i * step[0]);
                      result.set(0, static_cast<T>(to.write == Write::Add ? result.get(0) + sum : sum));
                    }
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
