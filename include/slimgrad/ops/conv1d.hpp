#pragma once

#include <algorithm>
#include <optional>

#include "slimgrad/ops/conv2d.hpp"

namespace slimgrad {

struct Conv1dOptions {
  Index stride = 1;
  Index padding = 0;  ///< Zeros on each side.
  Index dilation = 1;
  Index groups = 1;
};

namespace detail {

/// A sequence is an image that is one pixel wide.
template <Real T, Device D>
Edge convolve_sequence(const Edge& x, const Edge& weight, const std::optional<Edge>& bias,
                       const Conv1dOptions& options) {
  const auto require = [&](bool holds, const char* what) {
    if (!holds)
      fail<ShapeError>("conv1d: the input has shape ", x.shape(), " and the weight ", weight.shape(), " but ", what);
  };
  require(x.shape().rank() == 3 && weight.shape().rank() == 3,
          "they must be [batch, time, inputs] and [outputs, inputs / groups, kernel]");
  // `convolve` refuses options that are out of range.
  const auto is_usual = [](Index option) { return option >= 0 && option <= 1 << 24; };
  if (options.groups > 0 && is_usual(options.groups) && is_usual(options.padding) && is_usual(options.dilation)) {
    require(x.shape()[2] % options.groups == 0 && x.shape()[2] / options.groups == weight.shape()[1] &&
                weight.shape()[0] % options.groups == 0,
            "the weight must be [a multiple of groups, inputs / groups, kernel]");
    require(
        weight.shape()[2] > 0 && x.shape()[1] + 2 * options.padding > 0 &&
            (x.shape()[1] + 2 * options.padding - 1) / std::max<Index>(options.dilation, 1) >= weight.shape()[2] - 1,
        "the kernel, with its dilation, must fit in the padded time");
  }
  const Edge y =
      convolve<T, D>("conv1d", x.viewed(with_new_axis(x.layout, 2)), weight.viewed(with_new_axis(weight.layout, 3)),
                     bias, {{options.stride, 1}, {options.padding, 0}, {options.dilation, 1}, options.groups});
  return with_shape(y, {y.shape()[0], y.shape()[1], y.shape()[3]});
}

}  // namespace detail

/// The 1-D convolution of channels-last sequences, with the weight in PyTorch's layout.
/// x: [batch, time, inputs], weight: [outputs, inputs / groups, kernel] -> [batch, out_time, outputs]
template <TensorLike X, TensorLike W>
detail::TensorFor<X> conv1d(const X& x, const W& weight, const Conv1dOptions& options = {}) {
  detail::require_real<X, W>();
  return detail::tensor_like<X>(detail::convolve_sequence<detail::ScalarOf<X>, detail::DeviceOf<X>>(
      detail::edge_of(x), detail::edge_of(weight), std::nullopt, options));
}

/// `conv1d` plus a bias.
/// bias: [outputs]
template <TensorLike X, TensorLike W, TensorLike B>
detail::TensorFor<X> conv1d(const X& x, const W& weight, const B& bias, const Conv1dOptions& options = {}) {
  detail::require_real<X, W, B>();
  return detail::tensor_like<X>(detail::convolve_sequence<detail::ScalarOf<X>, detail::DeviceOf<X>>(
      detail::edge_of(x), detail::edge_of(weight), detail::edge_of(bias), options));
}

}  // namespace slimgrad
