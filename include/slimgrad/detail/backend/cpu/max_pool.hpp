#pragma once

// Max pooling in one pass each way, a packet of channels at a time.

#include <algorithm>
#include <concepts>

#include "slimgrad/detail/backend/cpu/simd.hpp"
#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/core/window.hpp"
#include "slimgrad/detail/platform/threads.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// Some channels of the pixels of one image.
template <class S>
struct PixelPackets {
  using V = Simd<Computed<std::remove_const_t<S>>>;

  S* first;
  Index down, across, step, count;

  PixelPackets(const View<S>& images, Index image, Index channel)
      : first(&images(image, 0, 0, channel)),
        down(images.stride(1)),
        across(images.stride(2)),
        step(images.stride(3)),
        count(std::min<Index>(V::width, images.shape()[3] - channel)) {}

  [[nodiscard]] SLIMGRAD_HOST_FN V load(Index row, Index column) const {
    const S* const from = first + row * down + column * across;
    if (step == 1) return count == V::width ? V::load(from) : V::load_first(from, count);
    std::remove_const_t<S> some[V::width] = {};
    for (Index i = 0; i < count; ++i) some[i] = from[i * step];
    return V::load(some);
  }

  SLIMGRAD_HOST_FN void store(Index row, Index column, V value) const {
    S* const to = first + row * down + column * across;
    if (step == 1) return count == V::width ? value.store(to) : value.store_first(to, count);
    S some[V::width];
    value.store(some);
    for (Index i = 0; i < count; ++i) to[i * step] = some[i];
  }
};

/// Visits the pixels of one output's window, in row-major order.
template <std::invocable<Index, Index> Visit>
SLIMGRAD_HOST_FN void for_each_input(const Window& window, Index row, Index column, Visit visit) {
  for (Index down = 0; down < window.down.kernel; ++down) {
    const Index i = window.down.partner(row, down, false);
    for (Index across = 0; i >= 0 && across < window.across.kernel; ++across) {
      if (const Index j = window.across.partner(column, across, false); j >= 0) visit(i, j);
    }
  }
}

/// Calls `visit(image, first channel, output row)`. All the rows of one image's packet go to one thread, in order.
template <Real S, std::invocable<Index, Index, Index> Visit>
void for_each_pooled_row(const Window& window, const Shape& result, Visit visit) {
  constexpr Index width = PixelPackets<S>::V::width;
  const Index packets = ceil_div(result[3], width);
  const auto work = static_cast<double>(result.elements()) * static_cast<double>(window.taps());
  const auto tasks = static_cast<int>(std::min<Index>(tasks_for(work, 32 << 10), result[0] * packets));
  run_tasks(tasks, [&](int task) {
    const Range mine = even_part(result[0] * packets, 1, task, tasks);
    for (Index image = mine.begin / packets; image * packets < mine.end; ++image) {
      for (Index row = 0; row < result[1]; ++row) {
        for (Index i = std::max(mine.begin, image * packets); i < std::min(mine.end, (image + 1) * packets); ++i)
          visit(image, i % packets * width, row);
      }
    }
  });
}

template <Real S>
void max_pool(const Window& window, const View<const S>& x, const View<S>& maxima) {
  using V = typename PixelPackets<S>::V;
  for_each_pooled_row<S>(window, maxima.shape(), [&](Index image, Index channel, Index row) {
    const PixelPackets<const S> from(x, image, channel);
    const PixelPackets<S> to(maxima, image, channel);
    for (Index column = 0; column < window.across.outputs; ++column) {
      V top(below_all<Computed<S>>);
      for_each_input(window, row, column, [&](Index i, Index j) { top = max_or_nan(top, from.load(i, j)); });
      to.store(row, column, top);
    }
  });
}

/// Adds each window's gradient to `sums`, at its first maximum.
template <Real S>
void route_to_maxima(const Window& window, const View<const S>& x, const View<const S>& maxima,
                     const View<const S>& gradient, const View<Computed<S>>& sums) {
  using V = typename PixelPackets<S>::V;
  for_each_pooled_row<S>(window, maxima.shape(), [&](Index image, Index channel, Index row) {
    const PixelPackets<const S> from(x, image, channel);
    const PixelPackets<const S> tops(maxima, image, channel);
    const PixelPackets<const S> incoming(gradient, image, channel);
    const PixelPackets<Computed<S>> to(sums, image, channel);
    for (Index column = 0; column < window.across.outputs; ++column) {
      const V top = tops.load(row, column);
      V left = incoming.load(row, column);
      for_each_input(window, row, column, [&](Index i, Index j) {
        const V own = from.load(i, j);
        const auto wins = own == top || is_nan(own);
        to.store(i, j, to.load(i, j) + where(wins, left, V(0)));
        left = where(wins, V(0), left);
      });
    }
  });
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
