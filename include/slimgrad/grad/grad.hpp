#pragma once

#include <array>
#include <concepts>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "slimgrad/grad/sweep.hpp"
#include "slimgrad/tensor/parameter.hpp"

namespace slimgrad {
namespace detail {

/// A Tensor, a Parameter or a ParameterHandle, as what a gradient is taken for.
template <Real T, Device D>
struct Variable {
  Edge edge;

  template <TensorOf<T, D> X>
  Variable(const X& x) : edge(edge_of(x)) {
    require_tensor<X>();
  }

  Variable(const ParameterHandle& handle) : edge(edge_of(handle.as<T, D>())) {}
};

template <TensorLike Y>
using VariableFor = Variable<ScalarOf<Y>, DeviceOf<Y>>;

template <TensorLike Y, TensorLike... Cotangent>
std::vector<Edge> gradients_of(const Y& y, std::span<const Edge> xs, const Cotangent&... cotangent) {
  static_assert(sizeof...(Cotangent) <= 1,
                "slimgrad: grad takes y, x and perhaps a cotangent; put several x in braces");
  require_real<Y, Cotangent...>();
  const std::array<Edge, 1 + sizeof...(Cotangent)> given{edge_of(y), edge_of(cotangent)...};
  return differentiate<DeviceOf<Y>>(given[0], xs, sizeof...(Cotangent) > 0 ? &given.back() : nullptr);
}

template <TensorLike Y, std::ranges::range Xs, TensorLike... Cotangent>
std::vector<TensorFor<Y>> gradients_for_each(const Y& y, const Xs& xs, const Cotangent&... cotangent) {
  std::vector<Edge> wanted;
  wanted.reserve(std::size(xs));
  for (const auto& x : xs) wanted.push_back(VariableFor<Y>(x).edge);
  std::vector<TensorFor<Y>> gradients;
  gradients.reserve(wanted.size());
  for (Edge& each : gradients_of(y, wanted, cotangent...)) gradients.push_back(tensor_like<Y>(std::move(each)));
  return gradients;
}

}  // namespace detail

/// The gradient of sum(y), or of sum(y * cotangent), for a Tensor or Parameter that `y` was built from. It is a recipe
/// like any other, so it can be part of a loss, or be differentiated again.
/// y, cotangent: [...], x: [...] -> the shape of x
template <TensorLike Y, TensorLike X, TensorLike... Cotangent>
detail::TensorFor<X> grad(const Y& y, const X& x, const Cotangent&... cotangent) {
  detail::require_real<X>();
  detail::require_tensor<X>();
  detail::require_same_device<Y, X>();
  const detail::Edge& wanted = detail::edge_of(x);
  return detail::tensor_like<X>(detail::gradients_of(y, std::span(&wanted, 1), cotangent...)[0]);
}

/// The gradients for several Tensors and Parameters of the type of `y`, as in `grad(u, {x, t})`. They share their work.
template <TensorLike Y, TensorLike... Cotangent>
std::vector<detail::TensorFor<Y>> grad(const Y& y, std::initializer_list<detail::VariableFor<Y>> xs,
                                       const Cotangent&... cotangent) {
  return detail::gradients_for_each(y, xs, cotangent...);
}

/// The same for a vector of Tensors, of Parameters or of handles, as in `grad(loss, parameters(model))`.
template <TensorLike Y, std::convertible_to<detail::VariableFor<Y>> X, TensorLike... Cotangent>
std::vector<detail::TensorFor<Y>> grad(const Y& y, const std::vector<X>& xs, const Cotangent&... cotangent) {
  return detail::gradients_for_each(y, xs, cotangent...);
}

}  // namespace slimgrad
