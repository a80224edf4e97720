#pragma once

#include <algorithm>

#include "slimgrad/detail/core/view.hpp"
#include "slimgrad/detail/core/window.hpp"
#include "slimgrad/detail/platform/threads.hpp"

namespace slimgrad::detail::cpu {

/// Writes the patch of each output pixel in those rows, one after another: its taps, each with its channels, and zeros
/// for padding. The channels of a pixel are contiguous. Taps that are neighbours in memory are copied as one run.
template <Real S>
void gather_patches(const Window& window, const View<const S>& images, Range rows, S* patches) {
  const Slide& across = window.across;
  const Index channels = images.shape()[3];
  const Index step = images.stride(2);
  const Index line = across.kernel * channels;
  const Index patch = window.down.kernel * line;
  const Index height = rows.end - rows.begin;
  const Index count = images.shape()[0] * height;
  const bool joins = across.dilation == 1 && step == channels;
  const int tasks = tasks_for(static_cast<double>(count * across.outputs * patch), 64 << 10);
  run_tasks(tasks, [&](int task) {
    const Range mine = even_part(count, 1, task, tasks);
    for (Index i = mine.begin * window.down.kernel; i < mine.end * window.down.kernel; ++i) {
      const Index row = i / window.down.kernel;
      const Index tap_row = i % window.down.kernel;
      const Index source_row = window.down.partner(rows.begin + row % height, tap_row, false);
      const S* const source = source_row < 0 ? nullptr : &images(row / height, source_row, 0, 0);
      S* to = patches + row * across.outputs * patch + tap_row * line;
      for (Index column = 0; column < across.outputs; ++column, to += patch) {
        const Index first = column * across.stride - across.padding;
        if (source != nullptr && joins && first >= 0 && first + across.kernel <= across.inputs) {
          std::copy_n(source + first * step, line, to);
          continue;
        }
        for (Index tap = 0; tap < across.kernel; ++tap) {
          const Index pixel = source != nullptr ? across.partner(column, tap, false) : -1;
          pixel < 0 ? std::fill_n(to + tap * channels, channels, S(0))
                    : std::copy_n(source + pixel * step, channels, to + tap * channels);
        }
      }
    }
  });
}

}  // namespace slimgrad::detail::cpu
