#pragma once

#include "slimgrad/nn/initialize.hpp"
#include "slimgrad/ops/conv2d.hpp"

namespace slimgrad::nn {

/// The options of `conv2d`, and whether the layer has a bias.
struct Conv2dOptions {
  Extent stride = 1;
  Extent padding = 0;
  Extent dilation = 1;
  Index groups = 1;
  bool bias = true;
};

/// A 2-D convolution layer, like torch.nn.Conv2d but channels-last. The kernel is one number, or `{height, width}`.
/// x: [batch, height, width, inputs] -> [batch, out_height, out_width, outputs]
template <Real T = float, Device D = Cpu>
struct Conv2d {
  Parameter<T, D> weight;  ///< [outputs, inputs / groups, height, width]
  Parameter<T, D> bias;    ///< [outputs], or empty.
  ConvOptions options;

  [[gnu::cold]] Conv2d(Index inputs, Index outputs, Extent kernel, const Conv2dOptions& settings = {})
      : options{settings.stride, settings.padding, settings.dilation, settings.groups} {
    detail::check_sliding("Conv2d", kernel, options.stride, options.padding, options.dilation);
    detail::check_groups("Conv2d", inputs, outputs, options.groups);
    const Shape shape = detail::layer_shape("Conv2d", {outputs, inputs / options.groups, kernel.height, kernel.width});
    weight = detail::fan_in_uniform<T, D>(shape, shape.elements() / outputs);
    if (settings.bias) bias = detail::fan_in_uniform<T, D>({outputs}, shape.elements() / outputs);
  }

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    return bias ? conv2d(x, weight, bias, options) : conv2d(x, weight, options);
  }

  void fields(detail::FieldVisitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
  }
};

}  // namespace slimgrad::nn
