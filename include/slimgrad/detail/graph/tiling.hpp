#pragma once

// How chains and ops cut their work into tiles and give those to workers. Only shapes, types and the number of workers
// decide the cuts, so no policy can change a result.

#include <algorithm>
#include <numeric>

#include "slimgrad/detail/backend/devices.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad::detail {

/// Tests set this, to cut small tensors into many slabs and tiles.
inline Index& forced_tile_length() { return thread_wide<"forced tile length", Index>(); }

/// The length of a tile, which is `usual` outside tests.
inline Index tile_length(Index usual) { return forced_tile_length() > 0 ? forced_tile_length() : usual; }

/// How many of `count` items, of `item_bytes` each, fit in a tile of `room` bytes. It is at least 1.
inline Index items_per_tile(Index count, Index item_bytes, Index room) {
  return std::max<Index>(1, std::min(count, tile_length(room / std::max<Index>(item_bytes, 1))));
}

/// The bytes of one position along `axis`.
inline Index column_bytes(const Shape& shape, int axis, Type type) {
  return static_cast<Index>(bytes_of(type, with_length(shape, axis, 1).elements()));
}

/// The number of columns in a slab, given the bytes that one column takes in the tallest operand.
/// Stored slabs lie end to end and must stay aligned, so `common` divides the bytes of a column of every such value.
inline Index slab_width(const SlabLimits& limits, Index column_bytes, Index common = 2) {
  const Index unit = std::max<Index>(16, limits.alignment / std::gcd(limits.alignment, common));
  const auto columns_in = [&](Index bytes, Index step) {
    return bytes / std::max<Index>(column_bytes, 1) / step * step;
  };
  return tile_length(std::max(std::clamp<Index>(columns_in(limits.most_bytes, unit), unit, limits.least_columns),
                              columns_in(limits.bytes, limits.least_columns)));
}

/// The same for an op that runs by itself, whose slabs need not stay in the cache.
inline Index widest_slab(SlabLimits limits, Index column_bytes) {
  limits.bytes = limits.most_bytes / 2;
  return slab_width(limits, column_bytes);
}

/// Whether tiles of `length` keep all the workers about equally busy on `count` items.
inline bool divides_evenly(Index count, Index length, const SlabLimits& limits) {
  return ceil_div(count, length) >= Index{8} * limits.workers || count % (length * limits.workers) == 0;
}

/// A range of items, and the worker that processes it.
struct WorkTile {
  int worker;
  bool opens;  // Whether it is the worker's first tile.
  Index first;
  Index end;

  explicit operator bool() const { return first < end; }
};

/// Splits `count` items into one range for each worker, at multiples of `unit`. A worker takes its range `length` items
/// at a time.
struct Tiling {
  Index count;
  Index length;
  int workers = 1;
  Index unit = 1;

  /// The number of rounds, in each of which a worker takes one tile.
  [[nodiscard]] Index rounds() const { return ceil_div(ceil_div(ceil_div(count, unit), workers) * unit, length); }

  /// The tile is empty if the worker has finished.
  [[nodiscard]] WorkTile tile(int worker, Index round) const {
    const Range own = even_part(count, unit, worker, workers);
    const Index first = own.begin + round * length;
    return {worker, round == 0, first, std::min(own.end, first + length)};
  }

  /// The workers run at once. If there are several, the primitives that they call use no further threads.
  template <Device D>
  void for_each(FunctionRef<void(const WorkTile&)> visit) const {
    Backend<D>::run_workers(workers, [&](int worker) {
      for (Index round = 0; const WorkTile next = tile(worker, round); ++round) visit(next);
    });
  }
};

}  // namespace slimgrad::detail
