#pragma once

#include <algorithm>

#include "slimgrad/core/shape.hpp"

namespace slimgrad::detail {

class Team;

/// How an array is dealt to the ranks of a team: `unit` elements to each in turn, starting with rank `first`. A rank
/// keeps its units end to end. By default one process has it all.
struct Share {
  Team* team = nullptr;
  int rank = 0;
  int ranks = 1;
  int first = 0;
  Index elements = 0;
  Index unit = 1;
  Index grain = 1;  // Some state has one number for this many elements.

  explicit operator bool() const { return team != nullptr; }

  /// Whole rows if they come out even, for then a slab of rows or of columns has a regular part for every rank.
  static Index even_unit(const Shape& shape, Index grain, int ranks) {
    const Index count = shape.elements();
    const auto is_even = [&](Index length) { return count % (length * ranks) == 0 || count / length / ranks >= 32; };
    const Index row = shape.rank() > 1 && count > 0 ? count / shape[0] : 0;
    if (row >= 64 && row % grain == 0 && is_even(row)) return row;
    Index length = round_up(4096, grain);
    while (length % (2 * grain) == 0 && !is_even(length)) length /= 2;
    return length;
  }

  [[nodiscard]] int owner(Index position) const { return static_cast<int>((position / unit + first) % ranks); }

  /// How many of the elements before `position` a rank has.
  [[nodiscard]] Index before(int holder, Index position) const {
    const Index start = (holder - first + ranks) % ranks * unit;
    return position / (unit * ranks) * unit + std::clamp<Index>(position % (unit * ranks) - start, 0, unit);
  }

  /// Where this rank's `index`th element lies in the whole.
  [[nodiscard]] Index position(Index index) const {
    return (index / unit * ranks + (rank - first + ranks) % ranks) * unit + index % unit;
  }

  /// For a buffer of the parameter's state.
  [[nodiscard]] Share of_state(const Shape& state) const {
    Share result = *this;
    result.elements = state.elements();
    if (result.elements != elements)
      result.unit = unit >= elements ? std::max<Index>(result.elements, 1) : unit / grain;
    return result;
  }

  /// What this rank holds of a buffer of state.
  [[nodiscard]] Shape held(const Shape& state) const {
    return team != nullptr ? Shape(of_state(state).before(rank, state.elements())) : state;
  }
};

}  // namespace slimgrad::detail
