#pragma once

// Max pooling in one kernel each way. A thread takes a pack of the channels of one pixel.

#include "slimgrad/detail/backend/cuda/scalar.hpp"
#include "slimgrad/detail/backend/cuda/walk.hpp"
#include "slimgrad/detail/core/window.hpp"

namespace slimgrad::detail::cuda {

/// Its offsets are the image, the row, the column and the first channel.
template <Real T, bool Backward>
struct MaxPool {
  static constexpr int width = pack_width<T>;

  Window window;
  Divisor strides[2];
  Index channels;
  PackOperand<T> x, maxima, incoming, to;

  __device__ void operator()(const Index* at) const {
    const int size = pack_size<width>(channels - at[3]);
    const auto offset = [&](const PackOperand<T>& of, Index row, Index column) {
      return at[0] * of.strides[0] + row * of.strides[1] + column * of.strides[2] + at[3] * of.step;
    };
    const auto pixel = [&](const PackOperand<T>& of, Index row, Index column) {
      return load<width>(of, offset(of, row, column), size);
    };
    Pack<T> result = repeated<width>(Backward ? T{0} : to.constant);
    if constexpr (Backward) {
      const Pack<T> own = pixel(x, at[1], at[2]);
      for_each_reader(window.down, strides[0], at[1], [&](Index row) {
        for_each_reader(window.across, strides[1], at[2], [&](Index column) {
          const Pack<T> top = pixel(maxima, row, column);
          unsigned first = winners(own, top);
          for_each_input(row, column, [&](Index i, Index j) {
            if (first != 0 && (i < at[1] || (i == at[1] && j < at[2]))) first &= ~winners(pixel(x, i, j), top);
          });
          const Pack<T> gradient = pixel(incoming, row, column);
          for (int i = 0; i < width; ++i) result.items[i] += (first >> i & 1U) != 0 ? gradient.items[i] : 0;
        });
      });
    } else {
      for_each_input(at[1], at[2], [&](Index row, Index column) {
        const Pack<T> next = pixel(x, row, column);
        for (int i = 0; i < width; ++i) result.items[i] = max_or_nan<Scalar<T>>(result.items[i], next.items[i]).value;
      });
    }
    store(to, offset(to, at[1], at[2]), size, result);
  }

  /// A bit for each item that is the maximum or NaN.
  __device__ __forceinline__ static unsigned winners(const Pack<T>& pack, const Pack<T>& top) {
    unsigned bits = 0;
    for (int i = 0; i < width; ++i)
      bits |= (pack.items[i] == top.items[i] || is_nan<Scalar<T>>(pack.items[i]) ? 1U : 0U) << i;
    return bits;
  }

  template <std::copy_constructible Visit>
  __device__ __forceinline__ void for_each_input(Index row, Index column, Visit visit) const {
    SLIMGRAD_KEEP_ROLLED
    for (Index down = 0; down < window.down.kernel; ++down) {
      const Index i = window.down.partner(row, down, false);
      SLIMGRAD_KEEP_ROLLED
      for (Index across = 0; i >= 0 && across < window.across.kernel; ++across) {
        if (const Index j = window.across.partner(column, across, false); j >= 0) visit(i, j);
      }
    }
  }

  /// Visits the outputs that read the input at `position`.
  template <std::copy_constructible Visit>
  __device__ __forceinline__ static void for_each_reader(const Slide& slide, const Divisor& stride, Index position,
                                                         Visit visit) {
    SLIMGRAD_KEEP_ROLLED
    for (Index tap = 0, start = position + slide.padding; tap < slide.kernel && start >= 0;
         ++tap, start -= slide.dilation) {
      const Index output = stride.divide(start);
      if (output * slide.stride == start && output < slide.outputs) visit(output);
    }
  }
};

/// Makes the maxima or, given them and their gradient, the gradient of `x`.
template <bool Backward, Real T>
void max_pool(const Window& window, const Region<const T>& x, const Region<const T>& maxima,
              const Region<const T>& incoming, const Target<T>& to) {
  using Operand = PackOperand<T>;
  const Shape shape = with_length(to.view.shape(), 3, ceil_div(x.shape()[3], pack_width<T>));
  MaxPool<T, Backward> pool{window,
                            {Divisor(window.down.stride), Divisor(window.across.stride)},
                            x.shape()[3],
                            Operand::along_rows(x),
                            Operand::along_rows(maxima),
                            Operand::along_rows(incoming),
                            Operand::along_rows(to.view, to.write)};
  pool.to.constant = below_all<T>;
  for_each_position<4>(
      shape, {counting(shape, 0), counting(shape, 1), counting(shape, 2), counting(shape, 3, pack_width<T>)}, pool);
}

}  // namespace slimgrad::detail::cuda
