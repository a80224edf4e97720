#pragma once

// Depthwise convolution, with neighbouring channels in the lanes of a SIMD packet.

#include <algorithm>
#include <span>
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
    S some[V::width] = {};
    std::copy_n(pixel + first, count, some);
    return V::load(some);
  }

  SLIMGRAD_HOST_FN void store(V value, S* pixel, int packet) const {
    if constexpr (Packets > 0) return value.store(pixel + first + packet * V::width);
    S some[V::width];
    value.store(some);
    std::copy_n(some, count, pixel + first);
  }
};

template <Real S, std::invocable<Channels<S, 1>> Visit>
void for_each_run_of_channels(Index channels, Visit visit) {
  Index first = 0;
  for (; first + Channels<S, 4>::width <= channels; first += Channels<S, 4>::width) visit(Channels<S, 4>{first});
  for (; first + Channels<S, 2>::width <= channels; first += Channels<S, 2>::width) visit(Channels<S, 2>{first});
  for (; first + Channels<S, 1>::width <= channels; first += Channels<S, 1>::width) visit(Channels<S, 1>{first});
  if (first < channels) visit(Channels<S, 0>{first, channels - first});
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

/// The rows of all the images are divided among the threads.
inline int tasks_for_window(const Shape& shape, const Window& window, int (*count)(double work, double grain)) {
  return static_cast<int>(
      std::min<Index>(shape[0] * shape[1], count(static_cast<double>(shape.elements() * window.taps()), 64 << 10)));
}

template <Real S>
void depthwise(const Window& window, bool backwards, const View<const S>& from, const View<const S>& weight,
               const View<const S>& bias, const View<S>& to, bool add) {
  using T = Computed<S>;
  using V = Simd<T>;
  const Index channels = to.shape()[3];
  const Index spacing = round_up(channels, V::width);
  const Partners down(window.down, backwards, from.stride(1), window.across.kernel * spacing);
  const Partners across(window.across, backwards, from.stride(2), spacing);
  const Index height = to.shape()[1];
  const Index width = to.shape()[2];
  const Index step = to.stride(2);
  const int tasks = tasks_for_window(to.shape(), window, fine_tasks_for);

  std::vector<T> reordered((window.taps() + 1) * spacing);  // Tap by tap, and then the bias.
  for (Index c = 0; c < channels; ++c) {
    for (Index tap = 0; tap < window.taps(); ++tap)
      reordered[tap * spacing + c] = weight(c, 0, tap / window.across.kernel, tap % window.across.kernel);
    if (bias) reordered[window.taps() * spacing + c] = bias(c);
  }

  run_tasks(tasks, [&](int task) {
    const Range rows = even_part(to.shape()[0] * height, 1, task, tasks);
    for (Index row = rows.begin; row < rows.end; ++row) {
      for_each_run_of_channels<S>(channels, [&, add, width, step]<int Packets>(const Channels<S, Packets> some) {
        const T* const factors = reordered.data() + some.first;
        const T* const start = factors + window.taps() * spacing;
        const S* const image = from.data() + row / height * from.stride(0);
        const std::span<const Partners::Term> lines = down.of(row % height);
        S* pixel = &to(row / height, row % height, 0, 0);
        for (Index column = 0; column < width; ++column, pixel += step) {
          const std::span<const Partners::Term> places = across.of(column);
          V sums[Channels<S, Packets>::packets];
          for (int p = 0; p < some.packets; ++p) sums[p] = add ? some.load(pixel, p) : V::load(start + p * V::width);
          for (const Partners::Term line : lines) {
            for (const Partners::Term place : places) {
              for (int p = 0; p < some.packets; ++p) {
                sums[p] = fma(some.load(image + line.source + place.source, p),
                              V::load(factors + line.tap + place.tap + p * V::width), sums[p]);
              }
            }
          }
          for (int p = 0; p < some.packets; ++p) some.store(sums[p], pixel, p);
        }
      });
    }
  });
}

template <Real S>
void depthwise_weight(const Window& window, const View<const S>& x, const View<const S>& gradient,
                      const Target<Computed<S>>& to) {
  using T = Computed<S>;
  using V = Simd<T>;
  const Index channels = x.shape()[3];
  const Index padded = round_up(channels, V::width);
  const Index height = window.down.outputs;
  const Index x_step = x.stride(2) * window.across.stride;
  const Index gradient_step = gradient.stride(2);
  const int tasks = std::max(1, tasks_for_window(gradient.shape(), window, tasks_for));
  List<Slide::Reach> reaches;
  for (Index tap = 0; tap < window.across.kernel; ++tap)
    reaches.push_back(window.across.reach(tap, 0, window.across.outputs));
  const Index per_task = round_up(window.taps() * padded, 32) + 32;  // Tasks share no cache line.
  std::vector<T> totals(tasks * per_task);

  run_tasks(tasks, [&](int task) {
    const Range rows = even_part(x.shape()[0] * height, 1, task, tasks);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index image = row / height;
      for (Index i = 0; i < window.down.kernel; ++i) {
        const Index line = window.down.partner(row - image * height, i, false);
        for (Index j = 0; line >= 0 && j < window.across.kernel; ++j) {
          const Slide::Reach reach = reaches[j];
          if (reach.begin == reach.end) continue;
          const S* const inputs = &x(image, line, reach.input, 0);
          const S* const outputs = &gradient(image, row - image * height, reach.begin, 0);
          T* const total = totals.data() + task * per_task + (i * window.across.kernel + j) * padded;
          for_each_run_of_channels<S>(channels, [&]<int Packets>(const Channels<S, Packets> some) {
            V sums[Channels<S, Packets>::packets];
            for (V& sum : sums) sum = V(0);
            for (Index k = 0; k < reach.end - reach.begin; ++k) {
              for (int p = 0; p < some.packets; ++p)
                sums[p] = fma(some.load(inputs + k * x_step, p), some.load(outputs + k * gradient_step, p), sums[p]);
            }
            for (int p = 0; p < some.packets; ++p) {
              T* const place = total + some.first + p * V::width;
              (V::load(place) + sums[p]).store(place);
            }
          });
        }
      }
    }
  });

  for (Index c = 0; c < channels; ++c) {
    for (Index tap = 0; tap < window.taps(); ++tap) {
      const Index at = c * to.view.stride(0) + tap / window.across.kernel * to.view.stride(2) +
                       tap % window.across.kernel * to.view.stride(3);
      T sum = to.write == Write::Add ? to.view.data().get(at) : 0;
      for (int task = 0; task < tasks; ++task) sum += totals[task * per_task + tap * padded + c];
      to.view.data().set(at, sum);
    }
  }
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
