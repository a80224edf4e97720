#pragma once

#include "slimgrad/nn/conv2d.hpp"
#include "slimgrad/ops/conv1d.hpp"

namespace slimgrad::nn {

/// The options of `conv1d`, and whether the layer has a bias.
struct Conv1dOptions {
  Index stride = 1;
  Index padding = 0;
  Index dilation = 1;
  Index groups = 1;
  bool bias = true;
};

/// A 1-D convolution layer, like torch.nn.Conv1d but channels-last.
/// x: [batch, time, inputs] -> [batch, out_time, outputs]
template <Real T = float, Device D = Cpu>
struct Conv1d {
  Parameter<T, D> weight;  ///< [outputs, inputs / groups, kernel]
  Parameter<T, D> bias;    ///< [outputs], or empty.
  slimgrad::Conv1dOptions options;

  [[gnu::cold]] Conv1d(Index inputs, Index outputs, Index kernel, const Conv1dOptions& settings = {})
      : options{settings.stride, settings.padding, settings.dilation, settings.groups} {
    detail::check_sliding("Conv1d", {kernel, 1}, {options.stride, 1}, {options.padding, 0}, {options.dilation, 1});
    detail::check_groups("Conv1d", inputs, outputs, options.groups);
    const Shape shape = detail::layer_shape("Conv1d", {outputs, inputs / options.groups, kernel});
    weight = detail::fan_in_uniform<T, D>(shape, shape.elements() / outputs);
    if (settings.bias) bias = detail::fan_in_uniform<T, D>({outputs}, shape.elements() / outputs);
  }

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    return bias ? conv1d(x, weight, bias, options) : conv1d(x, weight, options);
  }

  void fields(detail::FieldVisitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
  }
};

}  // namespace slimgrad::nn
