#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/ops/depthwise.hpp"
#include "slimgrad/ops/im2col.hpp"
#include "slimgrad/ops/winograd.hpp"

#ifdef SLIMGRAD_CUDA
#include "slimgrad/ops/cuda_convolution.hpp"
#endif

namespace slimgrad {

/// The options of `conv2d`. An Extent is one number, or `{height, width}`.
struct ConvOptions {
  Extent stride = 1;
  Extent padding = 0;  ///< Zeros on each side.
  Extent dilation = 1;
  Index groups = 1;
};

namespace detail {

inline Window check_convolution(std::string_view op, const Shape& x, const Shape& weight,
                                const std::optional<Edge>& bias, const ConvOptions& options) {
  if (weight.rank() != 4 || weight.elements() == 0) {
    fail<ShapeError>(op, ": the weight has shape ", weight,
                     " but must be [outputs, inputs / groups, height, width], each at least 1");
  }
  const Window window =
      checked_window(op, x, {weight[2], weight[3]}, options.stride, options.padding, options.dilation);
  if (options.groups < 1 || weight[0] % options.groups != 0) {
    fail<ShapeError>(op, ": there are ", options.groups, " groups, but they must divide the weight's ", weight[0],
                     " outputs (shape ", weight, ")");
  }
  if (x[3] != weight[1] * options.groups) {
    fail<ShapeError>(op, ": the input has ", x[3], " channels (shape ", x, ", channels last) but the weight expects ",
                     weight[1] * options.groups, " (shape ", weight, ", groups ", options.groups, ")");
  }
  check_bias(op, weight, bias);
  checked_elements(op, window.result(x, weight[0]));
  return window;
}

inline namespace engine {

template <Real T, Device D>
Edge convolve(std::string_view op, Edge x, const Edge& weight, const std::optional<Edge>& bias,
              const ConvOptions& options) {
  const Shape& filters = weight.shape();
  const Window window = check_convolution(op, x.shape(), filters, bias, options);
  const Shape shape = window.result(x.shape(), filters[0]);
  if (window.taps() == 1 && options.groups == 1 && options.padding == 0) {
    x.layout.shape = with_length(shape, 3, filters[1]);
    x.layout.strides[1] *= options.stride.height;
    x.layout.strides[2] *= options.stride.width;
    const Edge matrix = reshaped<Computed<T>, D>(weight, {filters[0], filters[1]});
    return times_matrix<T, D>(op, std::move(x), matrix.viewed(matrix.layout.transposed(0, 1)), bias);
  }

  const bool depthwise = options.groups > 1 && filters[0] == options.groups && filters[1] == 1;
  if (depthwise && x.layout.strides[3] != 1) x = dense<T, D>(x);

  std::vector<Edge> operands = edges(std::move(x), weight);
  if (bias) operands.push_back(*bias);
  if (depthwise) return make_edge<Depthwise<T, D>>(window, shape, cast_to_storage<T, D>(std::move(operands)));
  const Im2colTiling tiling(window, operands[0].shape(), filters, type_of<T>, Backend<D>::slab_limits());
  Edge made =
      make_edge<Im2colConvolution<T, D>>(window, tiling, false, shape, cast_to_storage<T, D>(std::move(operands)));
  if constexpr (std::same_as<Computed<T>, float> && std::same_as<D, Cpu>) {
    Op& convolution = static_cast<Op&>(*made.node);
    const Layout& images = convolution.inputs[0].layout;
    if (WinogradConvolution<T>::suits(window, images, convolution.inputs[1].layout, shape))
      convolution.use_native_kernel(std::make_unique<WinogradConvolution<T>>(window, images.shape, shape));
  }
#ifdef SLIMGRAD_CUDA
  if constexpr (std::same_as<Computed<T>, float> && std::same_as<D, Cuda>) {
    Op& convolution = static_cast<Op&>(*made.node);
    if (auto kernel = CudnnConvolution<D>::make(convolution, window)) convolution.use_native_kernel(std::move(kernel));
  }
#endif
  return made;
}
SLIMGRAD_ENTRY_FOR_REAL(convolve);

}  // namespace engine

}  // namespace detail

/// The 2-D convolution of channels-last images, with the weight in PyTorch's layout. It runs as im2col and matmul, a
/// tile at a time, unless it is 1 x 1 or depthwise. On the CPU, most 3 x 3 convolutions with a stride of 1 use
/// Winograd's method. On the GPU it uses cuDNN, if the program links slimgrad::cudnn.
/// x: [batch, height, width, inputs], weight: [outputs, inputs / groups, kernel_height, kernel_width]
/// -> [batch, out_height, out_width, outputs]
template <TensorLike X, TensorLike W>
detail::TensorFor<X> conv2d(const X& x, const W& weight, const ConvOptions& options = {}) {
  detail::require_real<X, W>();
  return detail::tensor_like<X>(detail::convolve<detail::ScalarOf<X>, detail::DeviceOf<X>>(
      "conv2d", detail::edge_of(x), detail::edge_of(weight), std::nullopt, options));
}

/// `conv2d` plus a bias.
/// bias: [outputs]
template <TensorLike X, TensorLike W, TensorLike B>
detail::TensorFor<X> conv2d(const X& x, const W& weight, const B& bias, const ConvOptions& options = {}) {
  detail::require_real<X, W, B>();
  return detail::tensor_like<X>(detail::convolve<detail::ScalarOf<X>, detail::DeviceOf<X>>(
      "conv2d", detail::edge_of(x), detail::edge_of(weight), detail::edge_of(bias), options));
}

}  // namespace slimgrad
