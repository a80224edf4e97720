#pragma once

#include <utility>
#include <vector>

#include "slimgrad/detail/core/window.hpp"
#include "slimgrad/ops/convolution.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad::detail {

/// A convolution in which each channel has one filter of its own, so it can be part of a chain.
/// The images' channels are contiguous.
template <Real T, Device D>
class Depthwise final : public Convolution {
 public:
  Depthwise(const Window& window, const Shape& shape, std::vector<Edge>&& operands)
      : Convolution(type_of<T>, shape,
                    {.name = "depthwise",
                     .cost = cost_of_passes(operands[0].shape(), 1) +
                             static_cast<double>(shape.elements()) *
                                 (cost_per_element + 2 * static_cast<double>(window.taps())),
                     .columns = Columns::Local},
                    std::move(operands), window, false) {}

  void forward(const Call& call) const override {
    Backend<D>::template depthwise<T>(window_, false, stored(call, 0), stored(call, 1),
                                      call.inputs.size() > 2 ? stored(call, 2) : View<const T>(), call.output<C>());
  }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int input) const override { return input == 0 ? 3 : 0; }

  void backward(const Call& call) const override {
    const View<const T> gradient = stored_as<T>(call.output_gradient<C>());
    if (const Target<C> weight = call.input_gradient<C>(1))
      Backend<D>::template depthwise_weight<T>(window_, stored(call, 0), gradient, weight);
    if (const Target<C> x = call.input_gradient<C>(0))
      Backend<D>::template depthwise<T>(window_, true, gradient, stored(call, 1), {}, x);
    copy<C, D>(gradient.shape(), gradient, call.input_gradient<C>(2));
  }

 private:
  using C = Computed<T>;

  static View<const T> stored(const Call& call, int input) { return stored_as<T>(call.input<C>(input)); }
};

}  // namespace slimgrad::detail
