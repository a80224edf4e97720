#pragma once

// The primitives that mix element types: gather, scatter, argmax and conversion; and running sums.

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <utility>

#include "slimgrad/detail/backend/cuda/scatter_rows.hpp"
#include "slimgrad/detail/backend/lane.hpp"
#include "slimgrad/detail/backend/operands.hpp"

namespace slimgrad::detail::cuda {

template <Element T>
struct Pick {
  Address<const T> table;
  const std::int64_t* ids;
  Address<T> picked;
  IdRange range;
  Index jump;

  __device__ void operator()(const Index* at) const {
    const Index position = range.position(ids[at[1]]);
    picked.set(at[2], position < 0 ? T{0} : table.get(at[0] + position * jump));
  }
};

template <Element T>
void gather(const Region<const T>& table, const Ids& ids, const Region<T>& picked) {
  Layout rest = table.layout();
  const Index jump = std::exchange(rest.strides[ids.axis], 0);
  for_each_position<3>(picked.shape(), {rest, ids.view.layout(), picked.layout()},
                       Pick<T>{table.data(), ids.view.data(), picked.data(), {ids, rest.shape[ids.axis]}, jump});
}

template <Element T>
struct Put {
  Address<T> table;
  const std::int64_t* ids;
  Address<const T> picked;
  IdRange range;
  Index jump;

  __device__ void operator()(const Index* at) const {
    const Index position = range.position(ids[at[1]]);
    if (position >= 0) table.set(at[0] + position * jump, picked.get(at[2]));
  }
};

template <Element T>
void scatter(const Region<const T>& picked, const Ids& ids, const Region<T>& table) {
  Layout rest = table.layout();
  const Index jump = std::exchange(rest.strides[ids.axis], 0);
  for_each_position<3>(picked.shape(), {rest, ids.view.layout(), picked.layout()},
                       Put<T>{table.data(), ids.view.data(), picked.data(), {ids, rest.shape[ids.axis]}, jump});
}

/// Each element of the table belongs to one thread, which goes through the ids in order. So the sums repeat exactly,
/// as they would not with atomics.
template <Element T>
struct Spread {
  Address<T> table;
  const std::int64_t* ids;
  Address<const T> picked;
  IdRange range;
  Index owners;  // A power of two.
  Index length;
  Index steps[3];

  __device__ void operator()(const Index* at) const {
    for (Index i = 0; i < length; ++i) {
      const Index position = range.position(ids[at[1] + i * steps[1]]);
      if (position < 0 || (position & (owners - 1)) != at[3]) continue;
      const Index place = at[0] + position * steps[0];
      table.set(place, table.get(place) + picked.get(at[2] + i * steps[2]));
    }
  }
};

template <Element T>
void scatter_add(const Region<const T>& picked, const Ids& ids, const Region<T>& table) {
  if (picked.size() == 0) return;
  if (suits_sorting(table.shape(), ids.axis, ids.view.shape())) return scatter_add_rows(picked, ids, table);
  const Index length = picked.shape()[ids.axis];
  const Index idle = context().busy_threads() / (picked.size() / length);
  const auto owners = static_cast<Index>(std::bit_floor<std::uint64_t>(std::clamp<Index>(idle, 1, length)));
  const Shape shape = with_length(picked.shape(), ids.axis, owners);

  Spread<T> spread{table.data(), ids.view.data(), picked.data(), {ids, table.shape()[ids.axis]}, owners, length, {}};
  Layout layouts[] = {table.layout(), ids.view.layout(), picked.layout(), counting(shape, ids.axis)};
  for (int i = 0; i < 3; ++i) {
    spread.steps[i] = layouts[i].broadcast_stride(ids.axis, shape.rank());
    layouts[i].strides[ids.axis] = 0;
  }
  for_each_position(shape, layouts, spread);
}

/// A thread takes a row.
template <Element T>
struct Accumulate {
  Address<const T> x;
  Address<T> to;
  Index length;
  Index steps[2];
  bool backwards;
  bool add;

  __device__ void operator()(const Index* at) const {
    std::conditional_t<Real<T>, double, T> sum = 0;
    for (Index n = 0; n < length; ++n) {
      const Index i = backwards ? length - 1 - n : n;
      const Index place = at[1] + i * steps[1];
      sum += x.get(at[0] + i * steps[0]);
      to.set(place, static_cast<T>(add ? to.get(place) + sum : sum));
    }
  }
};

template <Element T>
void accumulate(const Region<const T>& x, bool backwards, const Target<T>& to) {
  for_each_position<2>(with_length(x.shape(), -1, 1), {x.layout(), to.view.layout()},
                       Accumulate<T>{x.data(),
                                     to.view.data(),
                                     x.shape()[-1],
                                     {x.stride(-1), to.view.stride(-1)},
                                     backwards,
                                     to.write == Write::Add});
}

struct Inspect {
  const std::int64_t* ids;
  IdRange range;
  BadId* bad;

  __device__ void operator()(const Index* at) const {
    if (range.rejects(ids[at[0]])) *bad = {true, ids[at[0]]};
  }
};

inline void find_bad_id(const Ids& ids, Index limit, BadId& bad) {
  for_each_position<1>(ids.view.shape(), {ids.view.layout()}, Inspect{ids.view.data(), {ids, limit}, &bad});
}

template <Element From, Element To>
struct Convert {
  Address<const From> from;
  Address<To> to;
  bool add;

  __device__ void operator()(const Index* at) const {
    const To value = converted<To>(from.get(at[0]));
    to.set(at[1], add ? to.get(at[1]) + value : value);
  }
};

template <Element From, Element To>
void convert(const Region<const From>& from, const Target<To>& to) {
  for_each_position<2>(from.shape(), {from.layout(), to.view.layout()},
                       Convert<From, To>{from.data(), to.view.data(), to.write == Write::Add});
}

/// An element of a row, or none if its position is -1.
template <Element T>
struct Ranked {
  T value;
  Index position;

  [[nodiscard]] __device__ bool is_above(const Ranked& other) const {
    if (position < 0 || other.position < 0) return position >= 0;
    return position < other.position ? !outranks(other.value, value) : outranks(value, other.value);
  }
};

/// A block takes a row at a time. Each round finds the highest element below that of the round before.
template <Element T>
__global__ void __launch_bounds__(most_threads)
    argmax_kernel(const __grid_constant__ Walk<2> rows, Address<const T> x, Index length, Index step, Index count,
                  std::int64_t* positions) {
  for (Index row = blockIdx.x; row < rows.size; row += gridDim.x) {
    Index at[2];
    rows.locate(row, at);
    Ranked<T> latest{0, -1};
    for (Index round = 0; round < count; ++round) {
      Ranked<T> best{0, -1};
      for (Index i = threadIdx.x; i < length; i += blockDim.x) {
        const Ranked<T> next{x.get(at[0] + i * step), i};
        if ((round == 0 || latest.is_above(next)) && next.is_above(best)) best = next;
      }
      for (int distance = 1; distance < static_cast<int>(blockDim.x); distance *= 2) {
        const Ranked<T> other{exchange(best.value, distance), exchange(best.position, distance)};
        if (other.is_above(best)) best = other;
      }
      if (threadIdx.x == 0) positions[at[1] + round] = best.position;
      latest = best;
    }
  }
}

template <Element T>
void argmax(const Region<const T>& x, const View<std::int64_t>& positions) {
  const Walk<2> rows(with_length(positions.shape(), -1, 1), {x.layout(), positions.layout()});
  const Index length = x.shape()[-1];
  launch(argmax_kernel<T>, rows.size, 1, length < 1024 ? warp_size : most_threads, rows, x.data(), length, x.stride(-1),
         positions.shape()[-1], positions.data());
}

}  // namespace slimgrad::detail::cuda
