#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct RopeOptions {
  double theta = 10'000;  ///< The base of the frequencies: pair i turns by theta^(-2i / head_size) for each position.
  bool interleaved = false;  ///< Pairs neighbours. Otherwise each feature pairs with the one half a head further on.
  Index offset = 0;          ///< The position of the first time step.
};

namespace detail {

struct CosineAndSine {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V position, V frequency) const {
    return {cos(position * frequency), sin(position * frequency)};
  }
};

struct Rotate {
  double direction;

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V a, V b, V cosine, V sine) const {
    sine *= V(direction);
    return {a * cosine - b * sine, b * cosine + a * sine};
  }
};

template <Real T, Device D>
class Rope final : public Op {
 public:
  Rope(const Edge& x, const RopeOptions& options)
      : Op(x.node->type, x.shape(), describe(x.shape()), edges(x)), options_(options) {}

  void forward(const Call& call) const override { rotate(call, call.input<T>(0), call.output<T>(), 1); }
  [[nodiscard]] Needs needs(int /*input*/) const override { return {}; }
  void backward(const Call& call) const override {
    rotate(call, call.output_gradient<T>(), call.input_gradient<T>(0), -1);
  }

 private:
  static Traits describe(const Shape& shape) {
    const std::size_t scratch = (shape[1] * shape[3] + shape[1] + shape[3] / 2) * sizeof(T);
    return {.name = "rope",
            .cost = cost_of_passes(shape, 3),
            .cheap = true,
            .forward_scratch = scratch,
            .backward_scratch = scratch};
  }

  /// The first or the second of each pair.
  template <class U>
  [[nodiscard]] Region<U> half(const Region<U>& view, Index which) const {
    Layout part = view.layout();
    part.shape[3] /= 2;
    part.offset = which * part.strides[3] * (options_.interleaved ? 1 : part.shape[3]);
    part.strides[3] *= options_.interleaved ? 2 : 1;
    return {view.data(), part};
  }

  void rotate(const Call& call, const Region<const T>& from, const Target<T>& to, double direction) const {
    if (from.size() == 0) return;
    const Index steps = shape()[1];
    const Index pairs = shape()[3] / 2;
    std::vector<T> factors(steps + pairs);
    for (Index t = 0; t < steps; ++t) factors[t] = static_cast<T>(options_.offset + t);
    for (Index i = 0; i < pairs; ++i) {
      factors[steps + i] =
          static_cast<T>(std::pow(options_.theta, -static_cast<double>(i) / static_cast<double>(pairs)));
    }
    const Region<T> cosines = call.scratch_piece<T>(0, {steps, 1, pairs});
    const Region<T> sines = call.scratch_piece<T>(1, {steps, 1, pairs});
    T* const uploaded = static_cast<T*>(call.scratch) + 2 * sines.size();
    Backend<D>::upload(factors.data(), uploaded, factors.size() * sizeof(T));
    map<T, D>(CosineAndSine{}, sines.shape(),
              {Region<T>(uploaded, Shape(steps, 1, 1)), Region<T>(uploaded + steps, Shape(pairs))}, {cosines, sines});
    map<T, D>(Rotate{direction}, half(from, 0).shape(), {half(from, 0), half(from, 1), cosines, sines},
              {{half(to.view, 0), to.write}, {half(to.view, 1), to.write}});
  }

  RopeOptions options_;
};

inline namespace engine {

template <std::floating_point T, Device D>
Edge rope(const Edge& x, const RopeOptions& options) {
  if (x.shape().rank() != 4 || x.shape()[3] % 2 != 0) {
    fail<ShapeError>("rope: the input has shape ", x.shape(), " but must be [batch, time, heads, an even head size]");
  }
  if (!(options.theta > 0) || options.offset < 0 || options.offset > max_elements) {
    fail<ValueError>("rope: theta is ", options.theta, " and the offset ", options.offset,
                     " but theta must be above 0, and the offset from 0 to ", max_elements);
  }
  return make_edge<Rope<T, D>>(x, options);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(rope);

}  // namespace engine

}  // namespace detail

/// Rotary position embedding (RoPE; Su et al., 2021). The head size must be even.
/// x: [batch, time, heads, head_size] -> the same shape
template <TensorLike X>
detail::TensorFor<X> rope(const X& x, RopeOptions options = {}) {
  detail::require_real<X>();

  return detail::tensor_like<X>(detail::rope<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), options));
}

}  // namespace slimgrad
