#pragma once

// Adds rows to a table, as for an embedding's gradient. The ids are sorted in chunks, so that the thread of an id's
// first occurrence finds the others by binary search. It adds them in order, so the sums repeat exactly.

#include <algorithm>
#include <cstdint>

#include "slimgrad/detail/backend/cuda/walk.hpp"

namespace slimgrad::detail::cuda {

/// A key has an id's position in the table above the number of its row. One that has no position sorts last.
struct SortedIds {
  static constexpr int most_in_chunk = 2048;
  static constexpr Index most = Index{32} * most_in_chunk;
  static constexpr std::uint64_t none = ~std::uint64_t{0};

  std::uint64_t* keys;
  int chunk;  // A power of two.
  int chunks;

  /// The first key of a chunk that has this position or a later one, or the chunk's end.
  [[nodiscard]] __device__ int find(int number, std::uint64_t position) const {
    int at = number * chunk;
    for (int half = chunk / 2; half > 0; half /= 2) at += keys[at + half - 1] >> 32 < position ? half : 0;
    return at + (keys[at] >> 32 < position ? 1 : 0);
  }
};

/// A block sorts a chunk, with a bitonic network.
template <int MostInChunk>
__global__ void __launch_bounds__(most_threads)
    sort_ids_kernel(const std::int64_t* ids, Index step, Index count, IdRange range, SortedIds sorted) {
  __shared__ std::uint64_t keys[MostInChunk];
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  for (Index first = Index{blockIdx.x} * sorted.chunk; first < count; first += Index{gridDim.x} * sorted.chunk) {
    for (int i = thread; i < sorted.chunk; i += threads) {
      const Index position = first + i < count ? range.position(ids[(first + i) * step]) : -1;
      keys[i] = position < 0 ? SortedIds::none : position << 32 | (first + i);
    }
    for (int run = 2; run <= sorted.chunk; run *= 2) {
      for (int distance = run / 2; distance > 0; distance /= 2) {
        __syncthreads();
        for (int pair = thread; pair < sorted.chunk / 2; pair += threads) {
          const int low = 2 * pair - (pair & (distance - 1));
          const std::uint64_t a = keys[low];
          const std::uint64_t b = keys[low + distance];
          if ((a > b) != ((low & run) == 0)) continue;
          keys[low] = b;
          keys[low + distance] = a;
        }
      }
    }
    __syncthreads();
    for (int i = thread; i < sorted.chunk; i += threads) sorted.keys[first + i] = keys[i];
  }
}

/// Its offsets are a key's number and a pack's first column.
template <Element T>
struct AddSortedRows {
  static constexpr int width = pack_width<T>;

  SortedIds sorted;
  PackOperand<T> picked, table;
  Index columns;

  __device__ void operator()(const Index* at) const {
    if (sorted.keys[at[0]] == SortedIds::none) return;
    const std::uint64_t position = sorted.keys[at[0]] >> 32;
    const int size = pack_size<width>(columns - at[1]);
    const Index place = static_cast<Index>(position) * table.strides[0] + at[1] * table.step;
    Pack<T> sum{};
    bool started = false;
    for (int number = 0; number < sorted.chunks; ++number) {
      for (int i = sorted.find(number, position); i < (number + 1) * sorted.chunk && sorted.keys[i] >> 32 == position;
           ++i) {
        if (i < at[0]) return;
        if (!started) sum = load<width>(table, place, size);
        started = true;
        const auto row = static_cast<Index>(sorted.keys[i] & 0xFFFFFFFFU);
        const Pack<T> term = load<width>(picked, row * picked.strides[0] + at[1] * picked.step, size);
        for (int j = 0; j < width; ++j) sum.items[j] += term.items[j];
      }
    }
    store(table, place, size, sum);
  }
};

/// Whether the ids name whole rows of a matrix, and are too many for each thread to go through them all.
inline bool suits_sorting(const Shape& table, int axis, const Shape& ids) {
  return table.rank() == 2 && table[0] <= max_int32 && axis == 0 && ids.rank() == 2 && ids[1] == 1 && ids[0] > 16;
}

template <Element T>
void scatter_add_rows(const Region<const T>& picked, const Ids& ids, const Region<T>& table) {
  static_assert(SortedIds::most * sizeof(std::uint64_t) <= Context::workspace_bytes);
  const ContextLock gpu;
  for (Index first = 0; first < picked.shape()[0]; first += SortedIds::most) {
    const Index count = std::min(SortedIds::most, picked.shape()[0] - first);
    const auto chunk = static_cast<int>(std::min<Index>(power_above(count), SortedIds::most_in_chunk));
    const SortedIds sorted{static_cast<std::uint64_t*>(gpu->workspace), chunk,
                           static_cast<int>(ceil_div(count, chunk))};
    launch(sort_ids_kernel<SortedIds::most_in_chunk>, sorted.chunks, 1, block_size(chunk / 2), &ids.view(first, 0),
           ids.view.stride(0), count, {ids, table.shape()[0]}, sorted);
    const Shape shape(count, ceil_div(picked.shape()[1], pack_width<T>));
    for_each_position<2>(shape, {counting(shape, 0), counting(shape, 1, pack_width<T>)},
                         AddSortedRows<T>{sorted, PackOperand<T>::along_rows(sliced(picked, 0, first, first + count)),
                                          PackOperand<T>::along_rows(table), picked.shape()[1]});
  }
}

}  // namespace slimgrad::detail::cuda
