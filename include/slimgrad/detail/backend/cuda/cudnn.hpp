#pragma once

// What the engine asks of cuDNN. Only slimgrad::cudnn includes cuDNN's headers, and a program that links it has a
// planner.

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/backend/cuda/context.hpp"
#include "slimgrad/detail/core/layout.hpp"
#include "slimgrad/detail/core/window.hpp"

namespace slimgrad::detail::cuda {

/// Its axes are in cuDNN's order: [batch, heads, time, size], or [batch, channels, height, width].
struct CudnnTensor {
  std::array<Index, 4> lengths{};
  std::array<Index, 4> strides{};
  Type type;

  CudnnTensor(const Layout& layout, Type stored) : type(stored) {
    std::copy_n(layout.shape.begin(), 4, lengths.begin());
    std::copy_n(layout.strides.begin(), 4, strides.begin());
  }

  auto operator<=>(const CudnnTensor&) const = default;
};

struct CudnnProblem {
  enum class Kind : std::uint8_t {
    Attention,          // q, k, v; and it makes the result and each row's log-sum-exp.
    AttentionBackward,  // Those five, the result's gradient; and it makes the gradients of q, k and v.
    Convolution,        // The images, the weight and the result; it makes the last,
    ImageGradient,      // the gradient of the first from that of the last,
    WeightGradient,     // or that of the second.
  };

  Kind kind;
  std::vector<CudnnTensor> tensors;
  std::size_t most_workspace = std::size_t{256} << 20;
  bool may_use_tf32 = false;
  float scale = 1;
  bool causal = false;
  Index window = 0;  // Only with `causal`.
  std::array<Index, 2> stride{}, padding{}, dilation{};

  auto operator<=>(const CudnnProblem&) const = default;
};

/// The layouts are [batch, time, heads, size], and the elements bfloat16. All that it makes is dense.
inline CudnnProblem attention_problem(bool backward, const std::array<Layout, 3>& qkv, double scale, bool causal,
                                      Index window) {
  using Kind = CudnnProblem::Kind;
  CudnnProblem problem{.kind = backward ? Kind::AttentionBackward : Kind::Attention,
                       .tensors = {},
                       .scale = static_cast<float>(scale),
                       .causal = causal,
                       .window = window};
  const auto add = [&](const Layout& layout) { problem.tensors.emplace_back(layout.transposed(1, 2), Type::Bfloat16); };
  const Shape& q = qkv[0].shape;
  const Layout result(with_length(q, 3, qkv[2].shape[3]));
  for (const Layout& layout : {qkv[0], qkv[1], qkv[2], result}) add(layout);
  problem.tensors.emplace_back(Layout(Shape(q[0], q[2], q[1], 1)), Type::Float);
  if (!backward) return problem;
  for (const Shape& shape : {result.shape, q, qkv[1].shape, qkv[2].shape}) add(Layout(shape));
  // Before 9.25, a deterministic backward may store the gradient of every score. Long sequences must not pay that.
  problem.most_workspace += 32 * q.elements() * sizeof(bfloat16);
  return problem;
}

/// Dense with the channels last, as [batch, channels, height, width] or [outputs, inputs, height, width].
inline Layout channels_last(const Shape& shape) {
  return Layout(Shape(shape[0], shape[2], shape[3], shape[1])).transposed(1, 3).transposed(2, 3);
}

/// `x` is [batch, height, width, channels]. All three tensors are dense, with the channels last.
inline CudnnProblem convolution_problem(CudnnProblem::Kind kind, const Window& window, const Shape& x,
                                        const Shape& weight, Type type) {
  const auto [down, across] = window;
  return {.kind = kind,
          .tensors = {{channels_last({x[0], x[3], x[1], x[2]}), type},
                      {channels_last(weight), type},
                      {channels_last({x[0], weight[0], down.outputs, across.outputs}), type}},
          .may_use_tf32 = type == Type::Float && settings().uses_tf32,
          .stride = {down.stride, across.stride},
          .padding = {down.padding, across.padding},
          .dilation = {down.dilation, across.dilation}};
}

/// Its results repeat exactly.
class CudnnGraph {
 public:
  CudnnGraph() = default;
  CudnnGraph(const CudnnGraph&) = delete;
  CudnnGraph& operator=(const CudnnGraph&) = delete;
  virtual ~CudnnGraph() = default;

  [[nodiscard]] virtual std::size_t workspace_bytes() const = 0;
  /// The tensors are in the problem's order. Each, and the workspace, is aligned to 16 bytes.
  virtual void run(const std::vector<const void*>& tensors, void* workspace) const = 0;
};

struct CudnnPlan {
  std::unique_ptr<const CudnnGraph> graph = nullptr;  // Null if cuDNN declines.
  bool has_engine = false;                            // Whether it got as far as loading kernels.
  std::string refusal{};
};

/// slimgrad::cudnn defines it. Given cuDNN's JSON description of a GPU, it plans for that one, and starts none.
CudnnPlan plan_with_cudnn(const CudnnProblem& problem, std::string_view device);

struct Cudnn {
  decltype(&plan_with_cudnn) planner = nullptr;
  std::map<CudnnProblem, std::unique_ptr<const CudnnGraph>> graphs;
};

inline Cudnn& cudnn() { return process_wide<"cuDNN", Cudnn>(); }

/// Null without cuDNN, or if it declines.
inline const CudnnGraph* cudnn_graph(const CudnnProblem& problem) {
  if (cudnn().planner == nullptr) return nullptr;
  const ContextLock gpu;
  auto found = cudnn().graphs.find(problem);
  if (found == cudnn().graphs.end()) found = cudnn().graphs.emplace(problem, cudnn().planner(problem, {}).graph).first;
  return found->second.get();
}

}  // namespace slimgrad::detail::cuda
