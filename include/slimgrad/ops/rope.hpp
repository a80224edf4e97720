#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct RopeOptions {
  double theta = 10'000;  ///< The base of the frequencies: pair i turns by theta^(-2i / head_size) for each position.
  bool interleaved = false;  ///< Pairs neighbours. Otherwise each feature pairs with the one half a head further on.
  Index offset = 0;          ///< The position of the first time step, or what is added to the given positions.
  /// If given, they take the place of theta's, one for each pair. With n of them, only the first 2n features are
  /// rotated.
  std::vector<double> frequencies{};
  double scale = 1;  ///< Multiplies the rotated features, as YaRN's attention factor does.
};

namespace detail {

struct CosineAndSine {
  double offset;
  double scale;

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V position, V frequency) const {
    const V angle = (position + V(offset)) * frequency;
    return {cos(angle) * V(scale), sin(angle) * V(scale)};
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

/// Inputs: x and, optionally, its positions.
template <Real T, Device D>
class Rope final : public Op {
 public:
  Rope(std::vector<Edge>&& operands, RopeOptions options)
      : Op(operands[0].node->type, operands[0].shape(), describe(operands[0].shape()), std::move(operands)),
        options_(std::move(options)) {}

  void forward(const Call& call) const override { rotate(call, call.input<T>(0), call.output<T>(), 1); }

  [[nodiscard]] Needs needs(int input) const override { return {.differentiable = input == 0, .inputs = input_bit(1)}; }

  void backward(const Call& call) const override {
    rotate(call, call.output_gradient<T>(), call.input_gradient<T>(0), -1);
  }

 private:
  static Traits describe(const Shape& shape) {
    const std::size_t scratch = (shape[1] * shape[3] + shape[1] + shape[3] / 2) * sizeof(T);
    return {.name = "rope",
            .cost = cost_of_passes(shape, 3),
            .cheap = true,
            .form = Form::Multilinear,
            .forward_scratch = scratch,
            .backward_scratch = scratch};
  }

  [[nodiscard]] Index pairs() const {
    return options_.frequencies.empty() ? shape()[3] / 2 : std::ssize(options_.frequencies);
  }

  /// The first or the second of each pair.
  template <class U>
  [[nodiscard]] Region<U> half(const Region<U>& view, Index which) const {
    Layout part = view.layout();
    part.shape[3] = pairs();
    part.offset = which * part.strides[3] * (options_.interleaved ? 1 : pairs());
    part.strides[3] *= options_.interleaved ? 2 : 1;
    return {view.data(), part};
  }

  /// The usual positions, and then the frequencies.
  [[nodiscard]] std::vector<T> factors() const {
    std::vector<T> all(shape()[1]);
    std::iota(all.begin(), all.end(), T{0});
    for (Index i = 0; i < pairs(); ++i) {
      all.push_back(
          static_cast<T>(options_.frequencies.empty()
                             ? std::pow(options_.theta, -static_cast<double>(i) / static_cast<double>(pairs()))
                             : options_.frequencies[i]));
    }
    return all;
  }

  void rotate(const Call& call, const Region<const T>& from, const Target<T>& to, double direction) const {
    if (from.size() == 0) return;
    const Index steps = shape()[1];
    const Region<T> cosines = call.scratch_piece<T>(0, {steps, 1, pairs()});
    const Region<T> sines = call.scratch_piece<T>(1, {steps, 1, pairs()});
    T* const uploaded = static_cast<T*>(call.scratch) + 2 * sines.size();
    Backend<D>::upload(factors().data(), uploaded, (steps + pairs()) * sizeof(T));
    // Sequences with positions of their own take turns.
    const bool is_given = call.inputs.size() > 1;
    const Index together = is_given && call.ids(1).shape()[0] > 1 ? 1 : shape()[0];
    for (Index first = 0; first < shape()[0]; first += together) {
      if (is_given)
        convert<std::int64_t, T, D>(sliced(call.input<std::int64_t>(1), 0, first, first + 1),
                                    Region<T>(uploaded, Shape(1, steps)));
      map<T, D>(CosineAndSine{static_cast<double>(options_.offset), options_.scale}, sines.shape(),
                {Region<T>(uploaded, Shape(steps, 1, 1)), Region<T>(uploaded + steps, Shape(pairs()))},
                {cosines, sines});
      const Region<const T> source = sliced(from, 0, first, first + together);
      const Region<T> target = sliced(to.view, 0, first, first + together);
      map<T, D>(Rotate{direction}, half(source, 0).shape(), {half(source, 0), half(source, 1), cosines, sines},
                {{half(target, 0), to.write}, {half(target, 1), to.write}});
    }
    const Region<const T> rest = sliced(from, 3, 2 * pairs(), shape()[3]);
    if (rest.size() > 0) copy<T, D>(rest.shape(), rest, {sliced(to.view, 3, 2 * pairs(), shape()[3]), to.write});
  }

  RopeOptions options_;
};

inline void check_rope(const Shape& x, const RopeOptions& options) {
  if (x.rank() != 4 || (options.frequencies.empty() && x[3] % 2 != 0)) {
    fail<ShapeError>("rope: the input has shape ", x, " but must be [batch, time, heads, an even head size]");
  }
  if (2 * std::ssize(options.frequencies) > x[3]) {
    fail<ShapeError>("rope: there are ", options.frequencies.size(), " frequencies, but a head of ", x[3],
                     " features (shape ", x, ") has only ", x[3] / 2, " pairs");
  }
  if (!(options.theta > 0) || options.offset < 0 || options.offset > max_elements) {
    fail<ValueError>("rope: theta is ", options.theta, " and the offset ", options.offset,
                     " but theta must be above 0, and the offset from 0 to ", max_elements);
  }
  if (!std::isfinite(std::accumulate(options.frequencies.begin(), options.frequencies.end(), options.scale)))
    fail<ValueError>("rope: the frequencies and the scale must be finite");
}

inline namespace engine {

template <std::floating_point T, Device D>
Edge rope(std::vector<Edge> operands, const RopeOptions& options) {
  const Shape x = operands[0].shape();
  check_rope(x, options);
  if (operands.size() > 1 && operands[1].shape() != Shape(x[0], x[1]) && operands[1].shape() != Shape(1, x[1])) {
    fail<ShapeError>("rope: the positions have shape ", operands[1].shape(), " but must be ", Shape(x[0], x[1]),
                     ", the batch and the time of the input, or ", Shape(1, x[1]));
  }
  return make_edge<Rope<T, D>>(std::move(operands), options);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(rope);

}  // namespace engine
}  // namespace detail

/// Rotary position embedding (RoPE; Su et al., 2021). The head size must be even, unless frequencies are given.
/// x: [batch, time, heads, head_size] -> the same shape
template <TensorLike X>
detail::TensorFor<X> rope(const X& x, const RopeOptions& options = {}) {
  detail::require_real<X>();
  return detail::tensor_like<X>(
      detail::rope<detail::ComputedOf<X>, detail::DeviceOf<X>>({detail::edge_of(x)}, options));
}

/// The same with a position for each step, such as one that restarts with each packed document.
/// positions: [batch or 1, time]
template <TensorLike X, TensorLike P>
detail::TensorFor<X> rope(const X& x, const P& positions, const RopeOptions& options = {}) {
  detail::require_real<X>();
  detail::require_ids<X, P>();
  return detail::tensor_like<X>(detail::rope<detail::ComputedOf<X>, detail::DeviceOf<X>>(
      {detail::edge_of(x), detail::edge_of(positions)}, options));
}

}  // namespace slimgrad
