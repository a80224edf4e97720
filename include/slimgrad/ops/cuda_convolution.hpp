#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/cuda_scratch.hpp"

namespace slimgrad::detail {

/// Convolution by cuDNN, whose fast kernels want the weight's channels last too. The weight is copied so each time.
template <std::same_as<Cuda> D>
class CudnnConvolution final : public NativeKernel {
 public:
  /// Null if cuDNN declines any direction that may be needed.
  static std::unique_ptr<const NativeKernel> make(const Op& op, const Window& window) {
    const Edge& x = op.inputs[0];
    if (forced_tile_length() > 0 || !x.layout.is_dense() || !suits_cudnn(x)) return nullptr;
    auto kernel = std::make_unique<CudnnConvolution>(op);
    const auto plan = [&](const cuda::CudnnGraph*& graph, Kind kind) {
      graph = cuda::cudnn_graph(cuda::convolution_problem(kind, window, x.shape(), op.inputs[1].shape(), op.type));
      return graph != nullptr;
    };
    const bool planned = plan(kernel->forward_, Kind::Convolution) &&
                         (!x.node->follows_parameter || plan(kernel->of_images_, Kind::ImageGradient)) &&
                         (!op.inputs[1].node->follows_parameter || plan(kernel->of_weight_, Kind::WeightGradient));
    return planned ? std::move(kernel) : nullptr;
  }

  explicit CudnnConvolution(const Op& op)
      : images_(op.inputs[0].shape()), weight_(cuda::channels_last(op.inputs[1].shape())), type_(op.type) {}

  [[nodiscard]] std::size_t workspace_bytes(bool backward) const override {
    CudnnScratch<D> scratch(nullptr);
    scratch.take(weight_, type_);
    if (!backward) return scratch.bytes_with(*forward_);
    const std::size_t for_weight = of_weight_ != nullptr ? scratch.bytes_with(*of_weight_) : 0;
    scratch.take(images_, type_);
    return std::max(for_weight, of_images_ != nullptr ? scratch.bytes_with(*of_images_) : 0);
  }

  [[nodiscard]] bool differentiates(int input) const override {
    return input > 1 || (input == 0 ? of_images_ : of_weight_) != nullptr;
  }

  void forward(const Call& call) const override {
    CudnnScratch<D> scratch(call.scratch);
    const void* const weight = reordered_weight(call, scratch);
    const Region<float> result = call.output<float>();
    forward_->run({call.input<float>(0).data().raw, weight, result.data().raw}, scratch.rest());
    if (call.inputs.size() > 2) copy<float, D>(result.shape(), call.input<float>(2), {result, Write::Add});
  }

  void backward(const Call& call) const override {
    const Region<const float> gradient = call.output_gradient<float>();
    if (const Target<float> to = call.input_gradient<float>(0)) {
      CudnnScratch<D> scratch(call.scratch);
      const void* const weight = reordered_weight(call, scratch);
      const Region<float> made = scratch.take_for(to, images_, type_);
      of_images_->run({made.data().raw, weight, gradient.data().raw}, scratch.rest());
      scratch.deliver(made, to);
    }
    if (const Target<float> to = call.input_gradient<float>(1)) {
      CudnnScratch<D> scratch(call.scratch);
      const Region<float> made = scratch.take_for(to, weight_, type_);
      of_weight_->run({call.input<float>(0).data().raw, made.data().raw, gradient.data().raw}, scratch.rest());
      scratch.deliver(made, to);
    }
    copy<float, D>(gradient.shape(), gradient, call.input_gradient<float>(2));
  }

 private:
  using Kind = cuda::CudnnProblem::Kind;

  const void* reordered_weight(const Call& call, CudnnScratch<D>& scratch) const {
    const Region<float> weight = scratch.take(weight_, type_);
    copy<float, D>(weight_.shape, call.input<float>(1), weight);
    return weight.data().raw;
  }

  Layout images_;
  Layout weight_;
  Type type_;
  const cuda::CudnnGraph* forward_ = nullptr;
  const cuda::CudnnGraph* of_images_ = nullptr;
  const cuda::CudnnGraph* of_weight_ = nullptr;
};

}  // namespace slimgrad::detail
