#pragma once

#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/ops/batch_norm_activation.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct LayerNormOptions {
  double eps = 1e-5;
};

struct RmsNormOptions {
  std::optional<double> eps = std::nullopt;  ///< By default the machine epsilon of double, or else of float.
};

namespace detail {

/// Inputs: a matrix, its Moments, a weight and an optional bias.
template <Real T, Device D>
class Normalize final : public Op {
 public:
  Normalize(std::string_view name, Norm norm, double eps, const Shape& matrix, std::vector<Edge> operands)
      : Op(result_type<T>(operands), matrix, describe(name, norm, matrix), std::move(operands)),
        norm_(norm),
        eps_(eps) {}

  void forward(const Call& call) const override {
    const Region<const T> x = call.input<T>(0);
    if constexpr (std::same_as<D, Cuda>) {
      const Region<const T> bias = call.optional_input<T>(3);
      if (has_rows(x)) return run_by_rows<false>(call, bias, call.output<T>());
    }
    map<T, D>(NormalizeKernel{}, x.shape(),
              {x, moment(call.input<T>(1), 0), inverse_deviation(call), call.input<T>(2), call.input_or<T>(3, 0)},
              {call.output<T>()});
  }

  [[nodiscard]] Needs needs(int input) const override {
    return {.differentiable = input != 1, .inputs = input_bit(0) | input_bit(1) | input_bit(2)};
  }

  void backward(const Call& call) const override {
    const Region<const T> gradient = call.output_gradient<T>();
    const Region<const T> x = call.input<T>(0);
    const Region<const T> mean = moment(call.input<T>(1), 0);
    const Region<const T> weight = call.input<T>(2);
    const Target<T> x_gradient = call.input_gradient<T>(0);
    if constexpr (std::same_as<D, Cuda>) {
      if (has_rows(x)) {
        if (call.input_gradient<T>(2) || call.input_gradient<T>(3)) {
          map<T, D>(AffineSums{}, x.shape(), {gradient, x, mean, inverse_deviation(call)},
                    {call.input_gradient<T>(3), call.input_gradient<T>(2)});
        }
        if (x_gradient) run_by_rows<true>(call, gradient, x_gradient);
        return;
      }
    }
    const Region<T> scale = inverse_deviation(call);
    const Region<T> total = x_gradient && norm_ != Norm::Rms ? call.scratch_piece<T>(1, mean.shape()) : Region<T>();
    const Region<T> total_along = x_gradient ? call.scratch_piece<T>(2, mean.shape()) : Region<T>();
    map<T, D>(NormalizeSums{}, x.shape(), {gradient, x, mean, scale, weight},
              {total, total_along, call.input_gradient<T>(2), call.input_gradient<T>(3)});
    if (!x_gradient) return;
    const NormalizeGradient kernel{1 / static_cast<double>(x.shape()[norm_ == Norm::Batch ? 0 : 1])};
    map<T, D>(kernel, x.shape(),
              {gradient, x, mean, scale, weight, total ? Source<T>(total) : Source<T>(0), total_along}, {x_gradient});
  }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int input) const override { return inputs[input].shape().rank() - 1; }

  [[nodiscard]] Edge fused_with([[maybe_unused]] const Op& activation) const override {
    if constexpr (std::same_as<D, Cpu>) return make_edge<BatchNormActivation<T>>(*this, eps_, activation);
    return {};
  }

  [[nodiscard]] Norm norm() const { return norm_; }
  [[nodiscard]] double eps() const { return eps_; }

 private:
  static Traits describe(std::string_view name, Norm norm, const Shape& matrix) {
    const std::size_t moment_bytes = moment_shape(norm, matrix).elements() * sizeof(T);
    return {.name = name,
            .cost = cost_of_passes(matrix, 2),
            .cheap = true,
            .in_place = input_bit(0),
            .gradient_over_value = input_bit(0),
            .columns = columns_of(norm),
            .takes_activation = std::same_as<D, Cpu> && norm == Norm::Batch && BatchNormActivation<T>::suits(matrix),
            .form = Form::Normalize,
            .forward_scratch = moment_bytes,
            .backward_scratch = 3 * moment_bytes};
  }

  [[nodiscard]] bool has_rows(const Region<const T>& x) const { return norm_ != Norm::Batch && x.size() > 0; }

  template <bool Backward>
  void run_by_rows(const Call& call, const Region<const T>& other, const Target<T>& to) const {
    const Region<const T> both = call.input<T>(1);
    Backend<D>::template normalize_rows<Backward, T>(
        {call.input<T>(0), moment(both, 0), moment(both, 1), call.input<T>(2), eps_, norm_ == Norm::Layer}, other, to);
  }

  [[nodiscard]] Region<T> inverse_deviation(const Call& call) const {
    const Region<const T> variance = moment(call.input<T>(1), 1);
    const Region<T> scale = call.scratch_piece<T>(0, variance.shape());
    map<T, D>(InverseDeviation{eps_}, variance.shape(), {variance}, {scale});
    return scale;
  }

  Norm norm_;
  double eps_;
};

[[gnu::noinline]] inline void check_per_feature(std::string_view op, const Shape& input, std::string_view what,
                                                const Shape& shape) {
  if (shape == Shape(features_of(op, input))) return;
  fail<ShapeError>(op, ": the input has ", input[-1], " features (shape ", input, ") but the ", what, " has shape ",
                   shape, "; it must be ", Shape(input[-1]));
}

inline namespace engine {

template <Real T, Device D>
Edge normalize(std::string_view op, Norm norm, double eps, Edge x, Edge weight, std::optional<Edge> bias,
               std::optional<RunningStatistics> running = std::nullopt) {
  const Shape shape = x.shape();
  require_non_negative(op, "eps", eps);
  check_per_feature(op, shape, "weight", weight.shape());
  if (bias) check_per_feature(op, shape, "bias", bias->shape());
  const Edge matrix = as_matrix<T, D>(std::move(x));
  if (norm == Norm::Batch && matrix.shape()[0] < 2) {
    fail<ShapeError>(op, ": training needs at least 2 values of each feature but shape ", shape, " has ",
                     matrix.shape()[0], "; use a larger batch, or sg::set_training(model, false)");
  }
  std::vector<Edge> operands =
      edges(matrix, make_edge<Moments<T, D>>(norm, matrix, std::move(running)), std::move(weight));
  if (bias) operands.push_back(std::move(*bias));
  return with_shape(make_edge<Normalize<T, D>>(op, norm, eps, matrix.shape(), std::move(operands)), shape);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(normalize);

}  // namespace engine

}  // namespace detail

/// Layer normalisation over the last axis: (x - mean) / sqrt(variance + eps) * weight + bias.
/// x: [..., n], weight, bias: [n] -> [..., n]
template <TensorLike X, TensorLike W, TensorLike B>
detail::TensorFor<X> layer_norm(const X& x, const W& weight, const B& bias, LayerNormOptions options = {}) {
  detail::require_real<X, W, B>();
  return detail::tensor_like<X>(detail::normalize<detail::ComputedOf<X>, detail::DeviceOf<X>>(
      "layer_norm", detail::Norm::Layer, options.eps, detail::edge_of(x), detail::edge_of(weight),
      detail::edge_of(bias)));
}

/// RMS normalisation over the last axis: x / sqrt(mean(x^2) + eps) * weight.
/// x: [..., n], weight: [n] -> [..., n]
template <TensorLike X, TensorLike W>
detail::TensorFor<X> rms_norm(const X& x, const W& weight, RmsNormOptions options = {}) {
  detail::require_real<X, W>();
  using T = detail::ComputedOf<X>;
  return detail::tensor_like<X>(detail::normalize<T, detail::DeviceOf<X>>(
      "rms_norm", detail::Norm::Rms, options.eps.value_or(std::numeric_limits<T>::epsilon()), detail::edge_of(x),
      detail::edge_of(weight), std::nullopt));
}

}  // namespace slimgrad
