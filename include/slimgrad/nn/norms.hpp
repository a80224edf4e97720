#pragma once

#include "slimgrad/expr/arithmetic.hpp"
#include "slimgrad/expr/math.hpp"
#include "slimgrad/nn/initialize.hpp"
#include "slimgrad/ops/group_norm.hpp"
#include "slimgrad/ops/normalize.hpp"

namespace slimgrad::nn {

/// A layer that applies `layer_norm` over the last axis. The weight starts at 1 and the bias at 0.
/// x: [..., features] -> [..., features]
template <Real T = float, Device D = Cpu>
struct LayerNorm {
  Parameter<T, D> weight;
  Parameter<T, D> bias;
  LayerNormOptions options;

  [[gnu::cold]] explicit LayerNorm(Index features, LayerNormOptions settings = {})
      : weight(Tensor<T, D>::ones(detail::layer_shape("LayerNorm", {features}))),
        bias(Tensor<T, D>::zeros({features})),
        options(settings) {
    detail::require_non_negative("LayerNorm", "eps", options.eps);
  }

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    return layer_norm(x, weight, bias, options);
  }

  void fields(detail::FieldVisitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
  }
};

/// A layer that applies `rms_norm` over the last axis. The weight starts at 1.
/// x: [..., features] -> [..., features]
template <Real T = float, Device D = Cpu>
struct RmsNorm {
  Parameter<T, D> weight;
  RmsNormOptions options;

  [[gnu::cold]] explicit RmsNorm(Index features, RmsNormOptions settings = {})
      : weight(Tensor<T, D>::ones(detail::layer_shape("RmsNorm", {features}))), options(settings) {
    detail::require_non_negative("RmsNorm", "eps", options.eps.value_or(0));
  }

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    return rms_norm(x, weight, options);
  }

  void fields(detail::FieldVisitor auto&& visit) { visit("weight", weight); }
};

/// A layer that applies `group_norm`. The weight starts at 1 and the bias at 0.
/// x: [batch, ..., channels] -> the same shape
template <Real T = float, Device D = Cpu>
struct GroupNorm {
  Parameter<T, D> weight;
  Parameter<T, D> bias;
  Index groups;
  LayerNormOptions options;

  [[gnu::cold]] GroupNorm(Index group_count, Index channels, LayerNormOptions settings = {})
      : weight(Tensor<T, D>::ones(detail::layer_shape("GroupNorm", {channels}))),
        bias(Tensor<T, D>::zeros({channels})),
        groups(group_count),
        options(settings) {
    detail::require_non_negative("GroupNorm", "eps", options.eps);
    if (groups < 1 || channels % groups != 0)
      detail::fail<ShapeError>("GroupNorm: there are ", groups, " groups, but they must divide the ", channels,
                               " channels");
  }

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    return group_norm(x, groups, weight, bias, options);
  }

  void fields(detail::FieldVisitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
  }
};

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;  ///< The weight of the latest batch in the running statistics.
};

/// Batch normalisation over all axes but the last. In training mode it uses the batch's statistics, and updates the
/// running ones once for each call, when the result is first computed. Otherwise it uses the running ones.
/// x: [..., features] -> [..., features]
template <Real T = float, Device D = Cpu>
struct BatchNorm {
  Parameter<T, D> weight;
  Parameter<T, D> bias;
  Parameter<T, D> running_mean;
  Parameter<T, D> running_var;
  BatchNormOptions options;
  bool training = true;

  [[gnu::cold]] explicit BatchNorm(Index features, BatchNormOptions settings = {})
      : weight(Tensor<T, D>::ones(detail::layer_shape("BatchNorm", {features}))),
        bias(Tensor<T, D>::zeros({features})),
        running_mean(detail::statistic(Tensor<T, D>::zeros({features}))),
        running_var(detail::statistic(Tensor<T, D>::ones({features}))),
        options(settings) {
    check_options();
  }

  template <TensorLike X>
  detail::TensorFor<X> operator()(const X& x) const {
    detail::require_alike<Tensor<T, D>, X>();
    check_options();
    detail::check_per_feature("BatchNorm", x.shape(), "running_mean", running_mean.shape());
    detail::check_per_feature("BatchNorm", x.shape(), "running_var", running_var.shape());
    if (!training) return (x - running_mean) * Tensor<T, D>(weight * rsqrt(running_var + options.eps)) + bias;
    return detail::tensor_like<X>(detail::normalize<detail::Computed<T>, D>(
        "batch_norm", detail::Norm::Batch, options.eps, detail::edge_of(x), detail::edge_of(weight),
        detail::edge_of(bias),
        detail::RunningStatistics{detail::Access::impl(running_mean), detail::Access::impl(running_var),
                                  options.momentum}));
  }

  void fields(detail::FieldVisitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
    visit("running_mean", running_mean);
    visit("running_var", running_var);
  }

 private:
  void check_options() const {
    detail::require_non_negative("BatchNorm", "eps", options.eps);
    detail::require_fraction("BatchNorm", "momentum", options.momentum);
  }
};

}  // namespace slimgrad::nn
