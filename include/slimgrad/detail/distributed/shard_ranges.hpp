#pragma once

// Cuts some or all of a parameter into parts that give each rank one strided view.

#include <algorithm>
#include <concepts>

#include "slimgrad/detail/core/layout.hpp"
#include "slimgrad/detail/distributed/shard_spec.hpp"

namespace slimgrad::detail {

/// The same columns of consecutive units.
struct ShardRange {
  Index first_unit = 0;
  Index units = 1;
  Index column = 0;
  Index width = 0;
  Index source = 0;  // Where it starts in the gradient that was handed over,
  Index pitch = 0;   // and how far apart its units lie there.
};

/// One rank's part of a shard range, and where that lies in each array.
struct ShardPart {
  Shape shape;
  Layout in_gradient;
  Layout in_parameter;
  Layout in_state;

  ShardPart(const ShardRange& range, const ShardSpec& shard, int rank) {
    const Index skipped = (rank - shard.owner(range.first_unit * shard.unit) + shard.ranks) % shard.ranks;
    const Index unit = range.first_unit + skipped;
    shape = Shape(ceil_div(range.units - skipped, shard.ranks), range.width);
    in_gradient = rows(range.source + skipped * range.pitch, range.pitch * shard.ranks);
    in_parameter = rows(unit * shard.unit + range.column, shard.unit * shard.ranks);
    in_state = rows(unit / shard.ranks * shard.unit + range.column, shard.unit);
  }

 private:
  [[nodiscard]] Layout rows(Index offset, Index stride) const {
    Layout layout(shape);
    layout.strides[0] = stride;
    layout.offset = offset;
    return layout;
  }
};

/// Calls `visit` with shard ranges that cover `place`, whose axes are in memory order. No ShardPart has more than
/// `most` elements.
template <std::invocable<const ShardRange&> Visit>
void for_each_shard_range(const Layout& place, const ShardSpec& shard, Index most, Visit visit) {
  if (place.shape.elements() == 0) return;
  const auto cut = [&](const ShardRange& range) {
    const Index width = std::min(range.width, most);
    const Index units = most / width * shard.ranks;
    for (Index column = 0; column < range.width; column += width) {
      for (Index unit = 0; unit < range.units; unit += units) {
        visit(ShardRange{range.first_unit + unit, std::min(units, range.units - unit), range.column + column,
                         std::min(width, range.width - column), range.source + unit * range.pitch + column,
                         range.pitch});
      }
    }
  };
  Index run = 1;
  Shape outer = place.shape;
  int axis = outer.rank() - 1;
  for (; axis >= 0 && (outer[axis] == 1 || place.strides[axis] == run); --axis) run *= std::exchange(outer[axis], 1);
  const Index runs = outer.elements();
  const Index unit = shard.unit;
  if (axis >= 0 && outer[axis] == runs && place.strides[axis] == unit && place.offset % unit + run <= unit)
    return cut({place.offset / unit, runs, place.offset % unit, run, 0, run});

  // Each run is the end of a unit, some whole ones, and the start of another.
  Odometer odometer(outer);
  for (Index i = 0; i < runs; ++i, odometer.advance()) {
    const Index start = place.offset + odometer.offset(place.strides);
    for (Index done = 0; done < run;) {
      const Index column = (start + done) % unit;
      const Index width = std::min(unit - column, run - done);
      const Index units = width == unit ? (run - done) / unit : 1;
      cut({(start + done) / unit, units, column, width, i * run + done, unit});
      done += units * width;
    }
  }
}

}  // namespace slimgrad::detail
