#pragma once

#include <algorithm>
#include <vector>

#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/moments.hpp"
#include "slimgrad/ops/normalize_kernels.hpp"

namespace slimgrad::detail {

/// A batch norm and an element-wise expression of it, on the CPU. The normalised matrix exists only a few rows at a
/// time, in the cache. Its inputs are those of the Normalize.
template <Real T>
class BatchNormActivation final : public Op {
 public:
  BatchNormActivation(const Op& norm, double eps, const Op& activation)
      : Op(norm.type, norm.shape(), describe(norm), std::vector(norm.inputs)), eps_(eps), activation_(activation) {}

  /// It pays for tall matrices, such as the pixels of images.
  static bool suits(const Shape& matrix) { return matrix[0] >= 1024 && matrix[1] > 0 && matrix[1] <= tile_size / 8; }

  void forward(const Call& call) const override {
    for_each_tile(call, [&](const WorkTile& tile, const Region<T>& normalized) {
      const Region<T> own = rows_of(call.output<T>(), tile);
      const Operand input{type_of<T>, &normalized.layout(), normalized.data().raw};
      activation_.forward({{&input, 1}, {own.data().type, &own.layout(), own.data().raw}});
    });
  }

  [[nodiscard]] Needs needs(int input) const override {
    return {.differentiable = input != 1, .inputs = input_bit(static_cast<int>(inputs.size())) - 1};
  }

  /// The incoming gradient is taken through the activation in place, since nothing reads it afterwards.
  void backward(const Call& call) const override {
    const Region<T> gradient = call.result.gradient_view<T>();
    const Region<const T> x = call.input<T>(0);
    const Region<const T> mean = moment(call.input<T>(1), 0);
    const Region<T> scale = call.scratch_piece<T>(0, mean.shape());
    const auto sums = [&](int worker, int which) {
      return call.scratch_piece<T>(1 + 2 * worker + which, mean.shape());
    };
    std::fill_n(sums(0, 0).data().as(), 2 * workers_ * mean.size(), T{0});
    for_each_tile(call, [&](const WorkTile& tile, const Region<T>& normalized) {
      const Region<T> own = rows_of(gradient, tile);
      const Operand input{type_of<T>,    &normalized.layout(), normalized.data().raw, own.data().raw,
                          Write::Assign, &own.layout(),        own.data().type};
      activation_.backward({{&input, 1}, {own.data().type, &own.layout(), nullptr, own.data().raw}});
      map<T, Cpu>(AffineSums{}, own.shape(), {own, rows_of(x, tile), mean, scale},
                  {{sums(tile.worker, 0), Write::Add}, {sums(tile.worker, 1), Write::Add}});
    });
    for (int which = 0; which < 2; ++which) {
      for (int worker = 1; worker < workers_; ++worker)
        copy<T, Cpu>(mean.shape(), sums(worker, which), {sums(0, which), Write::Add});
    }
    if (const Target<T> to = call.input_gradient<T>(0)) {
      map<T, Cpu>(BatchNormGradient{1 / static_cast<double>(x.shape()[0])}, x.shape(),
                  {gradient, x, mean, scale, call.input<T>(2), sums(0, 0), sums(0, 1)}, {to});
    }
    copy<T, Cpu>(mean.shape(), sums(0, 1), call.input_gradient<T>(2));
    copy<T, Cpu>(mean.shape(), sums(0, 0), call.input_gradient<T>(3));
  }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int input) const override { return inputs[input].shape().rank() - 1; }

 private:
  static constexpr Index tile_size = (Index{96} << 10) / sizeof(T);

  static Traits describe(const Op& norm) {
    Traits traits = norm.traits;
    traits.name = "batch_norm_activation";
    traits.cost = cost_of_passes(norm.shape(), 3);
    traits.takes_activation = false;
    traits.backward_scratch = (1 + 2 * Backend<Cpu>::slab_limits().workers) * traits.forward_scratch;
    return traits;
  }

  template <class U>
  static Region<U> rows_of(const Region<U>& matrix, const WorkTile& tile) {
    return sliced(matrix, 0, tile.first, tile.end);
  }

  /// Leaves the inverse deviations at the start of the scratch.
  void for_each_tile(const Call& call, FunctionRef<void(const WorkTile&, const Region<T>& normalized)> visit) const {
    const Region<const T> x = call.input<T>(0);
    const Region<const T> mean = moment(call.input<T>(1), 0);
    const Region<T> scale = call.scratch_piece<T>(0, mean.shape());
    map<T, Cpu>(InverseDeviation{eps_}, scale.shape(), {moment(call.input<T>(1), 1)}, {scale});
    Tiling{x.shape()[0], tile_size / x.shape()[1], workers_}.for_each<Cpu>([&](const WorkTile& tile) {
      const Region<T> normalized(reinterpret_cast<T*>(cpu::workspace<"normalized rows">(tile_size * sizeof(T))),
                                 Shape(tile.end - tile.first, x.shape()[1]));
      map<T, Cpu>(NormalizeKernel{}, normalized.shape(),
                  {rows_of(x, tile), mean, scale, call.input<T>(2), call.input_or<T>(3, 0)}, {normalized});
      visit(tile, normalized);
    });
  }

  double eps_;
  const Op& activation_;
  int workers_ = Backend<Cpu>::slab_limits().workers;
};

}  // namespace slimgrad::detail
