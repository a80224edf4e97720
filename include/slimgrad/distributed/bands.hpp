#pragma once

// Cuts some or all of a parameter into parts that give each rank one strided view.

#include <algorithm>
#include <concepts>

#include "slimgrad/core/layout.hpp"
#include "slimgrad/core/share.hpp"

namespace slimgrad::detail {

/// The same columns of consecutive units.
struct Band {
  Index first_unit = 0;
  Index units = 1;
  Index column = 0;
  Index width = 0;
  Index source = 0;  // Where it starts in the gradient that was handed over,
  Index pitch = 0;   // and how far apart its units lie there.
};

/// One rank's part of a band, and where that lies in each array.
struct Piece {
  Shape shape;
  Layout in_gradient;
  Layout in_parameter;
  Layout in_state;

  Piece(const Band& band, const Share& share, int rank) {
    const Index skipped = (rank - share.owner(band.first_unit * share.unit) + share.ranks) % share.ranks;
    const Index unit = band.first_unit + skipped;
    shape = Shape(ceil_div(band.units - skipped, share.ranks), band.width);
    in_gradient = rows(band.source + skipped * band.pitch, band.pitch * share.ranks);
    in_parameter = rows(unit * share.unit + band.column, share.unit * share.ranks);
    in_state = rows(unit / share.ranks * share.unit + band.column, share.unit);
  }

 private:
  [[nodiscard]] Layout rows(Index offset, Index stride) const {
    Layout layout(shape);
    layout.strides[0] = stride;
    layout.offset = offset;
    return layout;
  }
};

/// Calls `visit` with bands that cover `place`, whose axes are in memory order. No piece has over `most` elements.
template <std::invocable<const Band&> Visit>
void for_each_band(const Layout& place, const Share& share, Index most, Visit visit) {
  if (place.shape.elements() == 0) return;
  const auto cut = [&](const Band& band) {
    const Index width = std::min(band.width, most);
    const Index units = most / width * share.ranks;
    for (Index column = 0; column < band.width; column += width) {
      for (Index unit = 0; unit < band.units; unit += units) {
        visit(Band{band.first_unit + unit, std::min(units, band.units - unit), band.column + column,
                   std::min(width, band.width - column), band.source + unit * band.pitch + column, band.pitch});
      }
    }
  };
  Index run = 1;
  Shape outer = place.shape;
  int axis = outer.rank() - 1;
  for (; axis >= 0 && (outer[axis] == 1 || place.strides[axis] == run); --axis) run *= std::exchange(outer[axis], 1);
  const Index runs = outer.elements();
  const Index unit = share.unit;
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
