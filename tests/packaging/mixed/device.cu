#include <slimgrad/slimgrad.hpp>
#include <string_view>

namespace sg = slimgrad;

namespace {

template <class D>
void halve(const sg::Parameter<float, D>& w) {
  sg::backward(w * w);
  sg::step(w, sg::Sgd{.lr = 0.25});
}

}  // namespace

/// One step on the CPU, whose kernels host.cpp compiles too, and one on the GPU if there is one.
void descend(sg::Parameter<>& w) {
  halve(w);
  sg::Parameter<float, sg::Cuda> moved(sg::Tensor<float, sg::Cuda>::zeros({}));
  try {
    sg::transfer(w, moved);
  } catch (const sg::DeviceError& error) {
    if (sg::gpu_count() > 0 || !std::string_view(error.what()).starts_with("there is no GPU")) throw;
    return halve(w);
  }
  halve(moved);
  sg::transfer(moved, w);
}
