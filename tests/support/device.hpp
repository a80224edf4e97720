#pragma once

// The device that the suites run on: the GPU where the compiler, or the simulator, can build for it.

#include <slimgrad/slimgrad.hpp>
#include <type_traits>
#include <vector>

namespace sg = slimgrad;

#ifdef SLIMGRAD_CUDA
using Device = sg::Cuda;
#else
using Device = sg::Cpu;
#endif

inline constexpr bool on_gpu = std::is_same_v<Device, sg::Cuda>;

#ifdef SLIMGRAD_SIMULATED
inline constexpr bool simulated = true;
#else
inline constexpr bool simulated = false;
#endif

#ifdef SLIMGRAD_SANITIZED
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

/// How many seeds a property test tries. The simulator and the sanitizers are many times slower.
constexpr unsigned trials(unsigned wanted) { return simulated || sanitized ? (wanted + 4) / 5 : wanted; }

template <class T>
using TensorOf = sg::Tensor<T, Device>;
template <class T>
using ParameterOf = sg::Parameter<T, Device>;
template <class T = float>
using Linear = sg::nn::Linear<T, Device>;
template <class T = float>
using Embedding = sg::nn::Embedding<T, Device>;
template <class T = float>
using BatchNorm = sg::nn::BatchNorm<T, Device>;
template <class T = float>
using LayerNorm = sg::nn::LayerNorm<T, Device>;
template <class T = float>
using RmsNorm = sg::nn::RmsNorm<T, Device>;
using Profile = sg::MemoryProfile<Device>;
using Backend = sg::detail::Backend<Device>;

inline std::size_t live_bytes() { return sg::live_bytes<Device>(); }
inline std::size_t live_bytes(sg::Category category) { return sg::live_bytes<Device>(category); }

template <class T>
sg::detail::Buffer uploaded(const std::vector<T>& values) {
  sg::detail::Buffer buffer = sg::detail::make_buffer<T, Device>({sg::Category::Input, "upload", {values.size()}});
  Backend::upload(values.data(), buffer.data(), buffer.bytes());
  return buffer;
}

/// Empty for null.
template <class T>
std::vector<T> downloaded(const T* data, std::size_t count) {
  std::vector<T> values(data ? count : 0);
  if (data) Backend::download(data, values.data(), count * sizeof(T));
  return values;
}

/// Runs a custom op of one input, written for the CPU, on copies of the GPU's operands.
template <class F>
struct ThroughHost : F {
  void forward(const sg::OpCall<float, Device>& call) const {
    run(call, [this](const auto& copies) { F::forward(copies); });
  }

  void backward(const sg::OpCall<float, Device>& call) const {
    run(call, [this](const auto& copies) { F::backward(copies); });
  }

  template <class Work>
  static void run(const sg::OpCall<float, Device>& call, Work work) {
    const sg::View<const float> views[] = {call.input(0), call.input_gradient(0), call.output(),
                                           call.output_gradient()};
    std::vector<float> copies[4];
    for (int i = 0; i < 4; ++i) copies[i] = downloaded(views[i].data(), views[i].size());
    const sg::detail::Operand input{sg::detail::Type::Float, &views[0].layout(), copies[0].data(), copies[1].data()};
    const sg::detail::Call on_host{{&input, 1}, {input.type, &views[2].layout(), copies[2].data(), copies[3].data()}};
    work(sg::detail::Access::make<sg::OpCall<float>>(on_host));
    const int written = views[3] ? 1 : 2;
    Backend::upload(copies[written].data(), const_cast<float*>(views[written].data()),
                    copies[written].size() * sizeof(float));
  }
};

template <class F, class X>
TensorOf<float> host_op(const F& op, const X& x) {
  return sg::custom(std::conditional_t<on_gpu, ThroughHost<F>, F>{op}, x);
}
