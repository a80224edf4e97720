#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "slimgrad/ops/im2col.hpp"

namespace slimgrad {

/// The options of `conv_transpose2d`. All but `output_padding` are those of the convolution that it undoes the shape
/// of.
struct ConvTransposeOptions {
  Extent stride = 1;
  Extent padding = 0;
  Extent output_padding = 0;  ///< Added to the bottom and the right. It must be below the stride or the dilation.
  Extent dilation = 1;
  Index groups = 1;
};

namespace detail {

/// The window of the convolution that leads from the result to `x`.
inline Window check_transposed_convolution(const Shape& x, const Shape& weight, const std::optional<Edge>& bias,
                                           const ConvTransposeOptions& options) {
  const auto require = [&](bool holds, const char* what) {
    if (!holds)
      fail<ShapeError>("conv_transpose2d: the input has shape ", x, ", the weight ", weight, " and there are ",
                       options.groups, " groups, but ", what);
  };
  require(x.rank() == 4 && x[1] > 0 && x[2] > 0,
          "the input must be [batch, height, width, inputs], with at least one pixel");
  require(weight.rank() == 4 && weight.elements() > 0 && weight[0] == x[3],
          "the weight must be [inputs, outputs / groups, height, width], each at least 1");
  require(options.groups > 0 && x[3] % options.groups == 0, "the groups must divide the inputs");
  require(!bias || bias->shape() == Shape(weight[1] * options.groups), "the bias must be [outputs]");
  check_sliding("conv_transpose2d", {weight[2], weight[3]}, options.stride, options.padding, options.dilation);
  const auto slide = [&](Index Extent::* side, int axis) {
    const Index stride = options.stride.*side;
    const Index dilation = options.dilation.*side;
    const Index extra = options.output_padding.*side;
    require(extra >= 0 && extra < std::max(stride, dilation),
            "output_padding must be at least 0, and below the stride or the dilation");
    const Index length = checked_elements("conv_transpose2d", {x[axis] - 1, stride}) +
                         (weight[axis + 1] - 1) * dilation + 1 + extra - 2 * options.padding.*side;
    require(length > 0, "the padding leaves no pixel");
    return Slide{weight[axis + 1], stride, options.padding.*side, dilation, length, x[axis]};
  };
  return {slide(&Extent::height, 1), slide(&Extent::width, 2)};
}

inline namespace engine {

template <Real T, Device D>
Edge convolve_transposed(const Edge& x, const Edge& weight, const std::optional<Edge>& bias,
                         const ConvTransposeOptions& options) {
  const Window window = check_transposed_convolution(x.shape(), weight.shape(), bias, options);
  const Shape shape(x.shape()[0], window.down.inputs, window.across.inputs, weight.shape()[1] * options.groups);
  checked_elements("conv_transpose2d", shape);
  std::vector<Edge> operands = edges(dense<T, D>(x), weight);
  operands[0].layout.strides = Layout(x.shape()).strides;  // Those of axes of length 1 may have been anything.
  if (bias) operands.push_back(*bias);
  const Im2colTiling tiling(window, shape, weight.shape(), type_of<T>, Backend<D>::slab_limits());
  return make_edge<Im2colConvolution<T, D>>(window, tiling, true, shape, cast_to_storage<T, D>(std::move(operands)));
}
SLIMGRAD_ENTRY_FOR_REAL(convolve_transposed);

}  // namespace engine
}  // namespace detail

/// The transposed 2-D convolution of channels-last images, with the weight in PyTorch's layout.
/// x: [batch, height, width, inputs], weight: [inputs, outputs / groups, kernel_height, kernel_width]
/// -> [batch, out_height, out_width, outputs]
template <TensorLike X, TensorLike W>
detail::TensorFor<X> conv_transpose2d(const X& x, const W& weight, const ConvTransposeOptions& options = {}) {
  detail::require_real<X, W>();
  return detail::tensor_like<X>(detail::convolve_transposed<detail::ScalarOf<X>, detail::DeviceOf<X>>(
      detail::edge_of(x), detail::edge_of(weight), std::nullopt, options));
}

/// `conv_transpose2d` plus a bias.
/// bias: [outputs]
template <TensorLike X, TensorLike W, TensorLike B>
detail::TensorFor<X> conv_transpose2d(const X& x, const W& weight, const B& bias,
                                      const ConvTransposeOptions& options = {}) {
  detail::require_real<X, W, B>();
  return detail::tensor_like<X>(detail::convolve_transposed<detail::ScalarOf<X>, detail::DeviceOf<X>>(
      detail::edge_of(x), detail::edge_of(weight), detail::edge_of(bias), options));
}

}  // namespace slimgrad
