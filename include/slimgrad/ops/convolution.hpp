#pragma once

#include <utility>
#include <vector>

#include "slimgrad/detail/core/window.hpp"
#include "slimgrad/detail/graph/op.hpp"

namespace slimgrad::detail {

/// Inputs: images, the weight, and an optional bias. If it is transposed, it runs the convolution the other way: its
/// first input has the shape of the convolution's outputs and is dense, and its result has that of the images.
class Convolution : public Op {
 public:
  Convolution(Type element, const Shape& shape, const Traits& declared, std::vector<Edge>&& operands,
              const Window& window, bool transposed)
      : Op(element, shape, declared, std::move(operands)), window_(window), transposed_(transposed) {
    traits.separate_gradients = true;
    traits.form = Form::Convolution;
  }

  [[nodiscard]] Needs needs(int input) const final { return {.inputs = input < 2 ? input_bit(1 - input) : 0}; }
  [[nodiscard]] const Window& window() const { return window_; }
  [[nodiscard]] bool is_transposed() const { return transposed_; }

 protected:
  Window window_;
  bool transposed_;
};

}  // namespace slimgrad::detail
