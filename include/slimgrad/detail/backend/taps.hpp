#pragma once

// A sliding window as strided views, one for each tap, so that `map` can do its work on any device.

#include <concepts>

#include "slimgrad/detail/core/view.hpp"
#include "slimgrad/detail/core/window.hpp"

namespace slimgrad::detail {

/// The outputs for which one tap is inside the image. Its views have rows and columns as their axes 1 and 2.
struct Tap {
  const Window& window;
  Index row;
  Index column;
  Slide::Reach down;
  Slide::Reach across;
  Index first_row;

  [[nodiscard]] Index index() const { return row * window.across.kernel + column; }

  /// This tap's part of `all`, a view of the outputs that starts at `first_row`.
  template <class T, class Pointer>
  [[nodiscard]] View<T, Pointer> outputs(const View<T, Pointer>& all) const {
    return sliced(sliced(all, 1, down.begin - first_row, down.end - first_row), 2, across.begin, across.end);
  }

  /// The input that the tap reads for each of those outputs.
  template <class T, class Pointer>
  [[nodiscard]] View<T, Pointer> inputs(const View<T, Pointer>& all) const {
    Layout part = all.layout();
    part.offset = down.input * part.strides[1] + across.input * part.strides[2];
    part.shape[1] = down.end - down.begin;
    part.shape[2] = across.end - across.begin;
    part.strides[1] *= window.down.stride;
    part.strides[2] *= window.across.stride;
    return {all.data(), part};
  }
};

/// Visits the taps in row-major order, for the output rows from `first` to `end`. A tap that covers only padding is
/// left out.
template <std::invocable<const Tap&> Visit>
void for_each_tap(const Window& window, Index first, Index end, Visit visit) {
  for (Index row = 0; row < window.down.kernel; ++row) {
    for (Index column = 0; column < window.across.kernel; ++column) {
      const Tap tap{window,
                    row,
                    column,
                    window.down.reach(row, first, end),
                    window.across.reach(column, 0, window.across.outputs),
                    first};
      if (tap.down.begin < tap.down.end && tap.across.begin < tap.across.end) visit(tap);
    }
  }
}

template <std::invocable<const Tap&> Visit>
void for_each_tap(const Window& window, Visit visit) {
  for_each_tap(window, 0, window.down.outputs, visit);
}

}  // namespace slimgrad::detail
