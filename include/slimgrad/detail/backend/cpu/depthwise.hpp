#pragma once

// Depthwise convolution, with neighbouring channels in the lanes of a SIMD packet.

#include <algorithm>
#include <span>
#include <type_traits>
#include <vector>

#include "slimgrad/detail/backend/cpu/simd.hpp"
#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/core/window.hpp"
#include "slimgrad/detail/platform/threads.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// Some channels of a pixel: `Packets` whole packets, or if that is 0, the `count` that are left over.
template <Real S, int Packets>
struct Channels {
  using V = Simd<Computed<S>>;
  static constexpr int packets = std::max(Packets, 1);
  static constexpr Index width = packets * V::width;

  Index first;
  Index count = width;

  [[nodiscard]] SLIMGRAD_HOST_FN V load(const S* pixel, int packet) const {
    if constexpr (Packets > 0) return V::load(pixel + first + packet * V::width);
    return V::load_first(pixel + first, count);
  }

  SLIMGRAD_HOST_FN void store(V value, S* pixel, int packet) const {
    if constexpr (Packets > 0) return value.store(pixel + first + packet * V::width);
    value.store_first(pixel + first, count);
  }
};

/// Images have their taps in the same places, so this many are taken together, to keep more sums in registers.
inline constexpr int images_together = 4;

/// Calls `visit(image, channels, count)` for runs of channels and of images, whose count is a constant.
template <Real S, std::invocable<Index, Channels<S, 1>, std::integral_constant<int, 1>> Visit>
void for_each_run_of_channels(Range images, Index channels, Visit visit) {
  const auto by_channels = [&](Index image, auto count) {
    Index first = 0;
    if constexpr (count == 1) {
      for (; first + Channels<S, 4>::width <= channels; first += Channels<S, 4>::width)
        visit(image, Channels<S, 4>{first}, count);
    }
    for (; first + Channels<S, 2>::width <= channels; first += Channels<S, 2>::width)
      visit(image, Channels<S, 2>{first}, count);
    for (; first + Channels<S, 1>::width <= channels; first += Channels<S, 1>::width)
      visit(image, Channels<S, 1>{first}, count);
  };
  const bool together = images.end - images.begin == images_together;
  if (together) by_channels(images.begin, std::integral_constant<int, images_together>());
  for (Index image = images.begin; image < images.end; ++image) {
    const std::integral_constant<int, 1> one;
    if (!together) by_channels(image, one);
    if (const Index left = channels % Channels<S, 1>::width; left > 0)
      visit(image, Channels<S, 0>{channels - left, left}, one);
  }
}

/// For each position along one axis of the target, the taps that reach it, as offsets in the source and the weights.
class Partners {
 public:
  struct Term {
    Index source;
    Index tap;
  };

  Partners(const Slide& slide, bool backwards, Index source_stride, Index tap_stride) {
    for (Index position = 0; position < (backwards ? slide.inputs : slide.outputs); ++position) {
      starts_.push_back(terms_.size());
      for (Index tap = 0; tap < slide.kernel; ++tap) {
        if (const Index other = slide.partner(position, tap, backwards); other >= 0)
          terms_.push_back({other * source_stride, tap * tap_stride});
      }
    }
    starts_.push_back(terms_.size());
  }

  [[nodiscard]] std::span<const Term> of(Index position) const {
    return {terms_.begin() + starts_[position], terms_.begin() + starts_[position + 1]};
  }

 private:
  List<Term> terms_;
  List<int> starts_;
};

/// Divides the rows of each run of images among the threads.
class RowTasks {
 public:
  RowTasks(const Shape& shape, const Window& window, int (*count_for)(double work, double grain))
      : images_(shape[0]),
        height_(shape[1]),
        rows_(ceil_div(images_, images_together) * height_),
        count_(static_cast<int>(
            std::clamp<Index>(rows_, 1, count_for(static_cast<double>(shape.elements() * window.taps()), 64 << 10)))) {}

  [[nodiscard]] int count() const { return count_; }

  template <std::invocable<int, Range, Index> Visit>
  void run(Visit visit) const {
    run_tasks(count_, [&](int task) {
      const Range mine = even_part(rows_, 1, task, count_);
      for (Index row = mine.begin; row < mine.end; ++row) {
        const Index first = row / height_ * images_together;
        visit(task, {first, std::min(images_, first + images_together)}, row % height_);
      }
    });
  }

 private:
  Index images_;
  Index height_;
  Index rows_;
  int count_;
};

template <Real S>
void depthwise(const Window& window, bool backwards, const View<const S>& from, const View<const S>& weight,
               const View<const S>& bias, const View<S>& to, bool add) {
  using T = Computed<S>;
  using V = Simd<T>;
  const Index channels = to.shape()[3];
  const Index spacing = round_up(channels, V::width);
  const Partners down(window.down, backwards, from.stride(1), window.across.kernel * spacing);
  const Partners across(window.across, backwards, from.stride(2), spacing);
  const Index width = to.shape()[2];
  const Index step = to.stride(2);
  const Index from_image = from.stride(0);
  const Index to_image = to.stride(0);

  std::vector<T> reordered((window.taps() + 1) * spacing);  // Tap by tap, and then the bias.
  for (Index c = 0; c < channels; ++c) {
    for (Index tap = 0; tap < window.taps(); ++tap)
      reordered[tap * spacing + c] = weight(c, 0, tap / window.across.kernel, tap % window.across.kernel);
    if (bias) reordered[window.taps() * spacing + c] = bias(c);
  }

  RowTasks(to.shape(), window, fine_tasks_for).run([&](int /*task*/, Range images, Index row) {
    const auto convolve = [&, add, width, step, from_image, to_image](Index image, const auto some, auto count) {
      constexpr int packets = decltype(some)::packets;
      constexpr int all = decltype(count)::value * packets;
      const T* const factors = reordered.data() + some.first;
      const T* const start = factors + window.taps() * spacing;
      const S* const source = from.data() + image * from_image;
      const std::span<const Partners::Term> lines = down.of(row);
      S* pixel = &to(image, row, 0, 0);
      for (Index column = 0; column < width; ++column, pixel += step) {
        const std::span<const Partners::Term> places = across.of(column);
        V sums[all];
        SLIMGRAD_UNROLL(8)
        for (int i = 0; i < all; ++i)
          sums[i] =
              add ? some.load(pixel + i / packets * to_image, i % packets) : V::load(start + i % packets * V::width);
        for (const Partners::Term line : lines) {
          for (const Partners::Term place : places) {
            SLIMGRAD_UNROLL(8)
            for (int i = 0; i < all; ++i) {
              sums[i] = fma(some.load(source + line.source + place.source + i / packets * from_image, i % packets),
                            V::load(factors + line.tap + place.tap + i % packets * V::width), sums[i]);
            }
          }
        }
        SLIMGRAD_UNROLL(8)
        for (int i = 0; i < all; ++i) some.store(sums[i], pixel + i / packets * to_image, i % packets);
      }
    };
    for_each_run_of_channels<S>(images, channels, convolve);
  });
}

template <Real S>
void depthwise_weight(const Window& window, const View<const S>& x, const View<const S>& gradient,
                      const Target<Computed<S>>& to) {
  using T = Computed<S>;
  using V = Simd<T>;
  const Index channels = x.shape()[3];
  const Index padded = round_up(channels, V::width);
  const Index x_image = x.stride(0);
  const Index gradient_image = gradient.stride(0);
  const Index x_step = x.stride(2) * window.across.stride;
  const Index gradient_step = gradient.stride(2);
  const RowTasks tasks(gradient.shape(), window, tasks_for);
  List<Slide::Reach> reaches;
  for (Index tap = 0; tap < window.across.kernel; ++tap)
    reaches.push_back(window.across.reach(tap, 0, window.across.outputs));
  const Index per_task = round_up(window.taps() * padded, 32) + 32;  // Tasks share no cache line.
  std::vector<T> totals(tasks.count() * per_task);

  tasks.run([&](int task, Range images, Index row) {
    for (Index i = 0; i < window.down.kernel; ++i) {
      const Index line = window.down.partner(row, i, false);
      for (Index j = 0; line >= 0 && j < window.across.kernel; ++j) {
        const Slide::Reach reach = reaches[j];
        if (reach.begin == reach.end) continue;
        T* const total = totals.data() + task * per_task + (i * window.across.kernel + j) * padded;
        for_each_run_of_channels<S>(images, channels, [&](Index image, const auto some, auto count) {
          constexpr int packets = decltype(some)::packets;
          constexpr int all = decltype(count)::value * packets;
          const S* const inputs = &x(image, line, reach.input, 0);
          const S* const outputs = &gradient(image, row, reach.begin, 0);
          V sums[all];
          SLIMGRAD_UNROLL(8)
          for (int p = 0; p < all; ++p) sums[p] = V(0);
          for (Index k = 0; k < reach.end - reach.begin; ++k) {
            SLIMGRAD_UNROLL(8)
            for (int p = 0; p < all; ++p) {
              sums[p] =
                  fma(some.load(inputs + k * x_step + p / packets * x_image, p % packets),
                      some.load(outputs + k * gradient_step + p / packets * gradient_image, p % packets), sums[p]);
            }
          }
          SLIMGRAD_UNROLL(8)
          for (int p = packets; p < all; ++p) sums[p % packets] += sums[p];
          SLIMGRAD_UNROLL(4)
          for (int p = 0; p < packets; ++p) {
            T* const place = total + some.first + p * V::width;
            (V::load(place) + sums[p]).store(place);
          }
        });
      }
    }
  });

  for (Index c = 0; c < channels; ++c) {
    for (Index tap = 0; tap < window.taps(); ++tap) {
      const Index at = c * to.view.stride(0) + tap / window.across.kernel * to.view.stride(2) +
                       tap % window.across.kernel * to.view.stride(3);
      T sum = to.write == Write::Add ? to.view.data().get(at) : 0;
      for (int task = 0; task < tasks.count(); ++task) sum += totals[task * per_task + tap * padded + c];
      to.view.data().set(at, sum);
    }
  }
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
