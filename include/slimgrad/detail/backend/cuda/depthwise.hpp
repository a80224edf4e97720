#pragma once

#include "slimgrad/detail/backend/cuda/indexing.hpp"
#include "slimgrad/detail/backend/cuda/map.hpp"
#include "slimgrad/detail/backend/taps.hpp"

namespace slimgrad::detail::cuda {

/// One thread sums one element. Its offsets are in the target, the source's image and channel, the weight's channel and
/// the bias, and the last two are its row and column.
template <Real T>
struct SumTaps {
  Window window;
  bool backwards;
  bool add;
  Address<const T> from;
  Address<const T> weight;
  Address<const T> bias;
  Address<T> to;
  Index from_steps[2];
  Index weight_steps[2];

  __device__ void operator()(const Index* at) const {
    T sum = add ? to.get(at[0]) : bias ? bias.get(at[3]) : T{0};
    for (Index i = 0; i < window.down.kernel; ++i) {
      const Index row = window.down.partner(at[4], i, backwards);
      for (Index j = 0; row >= 0 && j < window.across.kernel; ++j) {
        const Index column = window.across.partner(at[5], j, backwards);
        if (column < 0) continue;
        sum += from.get(at[1] + row * from_steps[0] + column * from_steps[1]) *
               weight.get(at[2] + i * weight_steps[0] + j * weight_steps[1]);
      }
    }
    to.set(at[0], sum);
  }
};

template <Real T>
void depthwise(const Window& window, bool backwards, const Region<const T>& from, const Region<const T>& weight,
               const Region<const T>& bias, const Target<T>& to) {
  const auto along = [&](const Strides& strides) {
    Layout layout(to.view.shape());
    layout.strides = strides;
    return layout;
  };
  for_each_position<6>(
      to.view.shape(),
      {to.view.layout(), along({from.stride(0), 0, 0, from.stride(3)}), along({0, 0, 0, weight.stride(0)}),
       along({0, 0, 0, bias ? bias.stride(0) : 0}), along({0, 1}), along({0, 0, 1})},
      SumTaps<T>{window,
                 backwards,
                 to.write == Write::Add,
                 from.data(),
                 weight.data(),
                 bias.data(),
                 to.view.data(),
                 {from.stride(1), from.stride(2)},
                 {weight.stride(2), weight.stride(3)}});
}

/// One reduction for each tap.
template <Real T>
void depthwise_weight(const Window& window, const Region<const T>& x, const Region<const T>& gradient,
                      const Target<T>& to) {
  const Source<T> zero(0);
  if (to.write == Write::Assign) map<1, 1>(Identity{}, to.view.shape(), &zero, &to);
  for_each_tap(window, [&](const Tap& tap) {
    Layout place(Shape(x.shape()[3]));
    place.strides[0] = to.view.stride(0);
    place.offset = tap.row * to.view.stride(2) + tap.column * to.view.stride(3);
    const Source<T> factors[] = {tap.inputs(x), tap.outputs(gradient)};
    const Target<T> sums(Region<T>(to.view.data(), place), Write::Add);
    map<2, 1>(Times{}, factors[0].layout.shape, factors, &sums);
  });
}

}  // namespace slimgrad::detail::cuda
