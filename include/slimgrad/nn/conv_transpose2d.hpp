#pragma once

#include "slimgrad/nn/conv2d.hpp"
#include "slimgrad/ops/conv_transpose2d.hpp"

namespace slimgrad::nn {

/// The options of `conv_transpose2d`, and whether the layer has a bias.
struct ConvTranspose2dOptions {
  Extent stride = 1;
  Extent padding = 0;
  Extent output_padding = 0;
  Extent dilation = 1;
  Index groups = 1;
  bool bias = true;
};

/// A transposed convolution layer, like torch.nn.ConvTranspose2d but channels-last.
/// x: [batch, height, width, inputs] -> [batch, out_height, out_width, outputs]
template <Real T = float, Device D = Cpu>
struct ConvTranspose2d {
  Parameter<T, D> weight;  ///< [inputs, outputs / groups, height, width]
  Parameter<T, D> bias;    ///< [outputs], or empty.
  ConvTransposeOptions options;

  [[gnu::cold]] ConvTranspose2d(Index inputs, Index outputs, Extent kernel, const ConvTranspose2dOptions& settings = {})
      : options{settings.stride, settings.padding, settings.output_padding, settings.dilation, settings.groups} {
    detail::check_sliding("ConvTranspose2d", kernel, options.stride, options.padding, options.dilation);
    detail::check_groups("ConvTranspose2d", inputs, outputs, options.groups);
    const Shape shape =
        detail::layer_shape("ConvTranspose2d", {inputs, outputs / options.groups, kernel.height, kernel.width});
    weight = detail::fan_in_uniform<T, D>(shape, shape.elements() / inputs);
    if (settings.bias) bias = detail::fan_in_uniform<T, D>({outputs}, shape.elements() / inputs);
  }

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    return bias ? conv_transpose2d(x, weight, bias, options) : conv_transpose2d(x, weight, options);
  }

  void fields(detail::FieldVisitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
  }
};

}  // namespace slimgrad::nn
