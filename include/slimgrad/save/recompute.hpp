#pragma once

#include <span>

#include "slimgrad/save/segments.hpp"

namespace slimgrad::save {

/// Stores a few narrow values and redoes the rest, for about one more forward pass. It needs no annotations.
struct Recompute {
  static void place(std::span<Value> values) {
    const detail::Segments segments(values);
    segments.place(segments.best_count());
  }
};

}  // namespace slimgrad::save
