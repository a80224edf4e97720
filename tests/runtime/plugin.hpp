#pragma once

// A model that is split between a program and a library. Both compile these functions, so each can compare its own
// results with the other's.

#include <slimgrad/slimgrad.hpp>

struct PluginFunctions {
  slimgrad::Tensor<> (*block)(const slimgrad::Tensor<>& x, const slimgrad::Parameter<>& w);
  slimgrad::Tensor<> (*recomputed_block)(const slimgrad::Tensor<>& x, const slimgrad::Parameter<>& w);
  slimgrad::Parameter<> (*weight)(slimgrad::Index size);
  slimgrad::Tensor<> (*noise)();
  void (*train)(const slimgrad::Tensor<>& loss);
};

namespace {

[[maybe_unused]] constexpr PluginFunctions own_functions = [] {
  namespace sg = slimgrad;
  constexpr auto block = [](const sg::Tensor<>& x, const sg::Parameter<>& w) -> sg::Tensor<> {
    return x + sg::tanh(sg::linear(x, w));
  };
  return PluginFunctions{
      block,
      [](const sg::Tensor<>& x, const sg::Parameter<>& w) {
        return sg::saving(sg::save::Recompute{}, [&] { return decltype(block)()(x, w); });
      },
      [](sg::Index size) { return sg::Parameter<>(sg::Tensor<>::from(std::vector(size * size, 0.25F), {size, size})); },
      [] { return sg::Tensor<>::rand({4}); }, [](const sg::Tensor<>& loss) { sg::backward(loss); }};
}();

}  // namespace
