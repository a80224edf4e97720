#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "slimgrad/save/segments.hpp"

namespace slimgrad::save {

/// Stores a few narrow values and redoes the rest, for about one more forward pass. It needs no annotations.
struct Recompute {
  static void place(std::span<Value> values) {
    const detail::Segments segments(values);
    detail::Segments::Choice best = segments.cut(segments.needed_bytes());
    for (std::size_t count = 2; count <= 2 * values.size(); count += (count + 1) / 2) {
      detail::Segments::Choice finer = segments.cut(segments.needed_bytes() / count);
      if (finer.peak < best.peak) best = std::move(finer);
    }
    for (Index v = 0; v < std::ssize(values); ++v) values[v].place = best.stored[v] ? Place::Keep : Place::Recompute;
  }
};

}  // namespace slimgrad::save
