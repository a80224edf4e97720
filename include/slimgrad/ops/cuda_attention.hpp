#pragma once

// The GPU's native kernels for attention: cuDNN's for the plain kind, and our own for nearly all the rest.

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <memory>

#include "slimgrad/detail/backend/cuda/attention.hpp"
#include "slimgrad/ops/attention_op.hpp"
#include "slimgrad/ops/cuda_scratch.hpp"

namespace slimgrad::detail {

/// Where the op's value has its result, and the softmax statistics.
struct AttentionValue {
  Region<float> result;
  float* statistics;

  AttentionValue(const AttentionPartition& plan, const Call& call)
      : result(call.output<float>().data(), plan.result),
        statistics((call.output<float>().data() + plan.statistics_at()).as()) {}
};

template <std::same_as<Cuda> D>
class FusedGpuAttention final : public NativeKernel {
 public:
  explicit FusedGpuAttention(const Attention<float, D>& op) : op_(op), plan_(op.partition()), held_(held_as(op)) {}

  static bool suits(const Attention<float, D>& op) {
    const AttentionPartition& plan = op.partition();
    const Index size = std::max(plan.head_size, plan.result[3]);
    return plan.result.elements() > 0 && plan.keys > 0 &&
           std::max({plan.keys, plan.result[1], plan.result[2]}) <= Job::most_steps && size <= Job::most_size &&
           !(plan.form.bias > 0 && op.inputs[plan.form.bias].node->follows_parameter) &&
           cuda::attention_shared_bytes(held_as(op), size) <=
               static_cast<std::size_t>(cuda::context().most_shared_bytes);
  }

  /// Forward has the result of the mask's check, and backward the rows' deltas.
  [[nodiscard]] std::size_t workspace_bytes(bool backward) const override {
    return (backward ? plan_.rows() : 1) * sizeof(float);
  }

  [[nodiscard]] bool differentiates(int input) const override { return input == 0 || input != plan_.form.bias; }

  void forward(const Call& call) const override {
    op_.check_mask(call);
    cuda::attend<cuda::AttentionPass::Forward>(job_for(call), held_);
  }

  void backward(const Call& call) const override {
    Job job = job_for(call);
    const Shape rows(plan_.result[0], plan_.result[2], plan_.result[1], 1);
    const Region<float> deltas = call.scratch_piece<float>(0, rows);
    const Region<const float> incoming(call.output_gradient<float>().data(), plan_.result);
    map<float, D>(Times{}, plan_.result, {incoming, AttentionValue(plan_, call).result},
                  {Region<float>(deltas.data(), deltas.layout().transposed(1, 2))});
    job.incoming = Heads::along_rows(incoming);
    job.deltas = deltas.data().as();

    Heads gradients[3];
    for (int i = 0; i < 3; ++i)
      gradients[i] = Heads::along_rows(call.input_gradient<float>(i).view, call.inputs[i].write);
    job.of_q = gradients[0];
    if (job.of_q.data) cuda::attend<cuda::AttentionPass::Queries>(job, held_);
    const bool together = op_.gradients_are_apart(call);
    job.of_k = gradients[1];
    job.of_v = together ? gradients[2] : Heads();
    if (job.of_k.data || job.of_v.data) cuda::attend<cuda::AttentionPass::Keys>(job, held_);
    job.of_k = {};
    job.of_v = gradients[2];
    if (!together && job.of_v.data) cuda::attend<cuda::AttentionPass::Keys>(job, held_);

    if (plan_.form.sinks == 0) return;
    map<float, D>(SinkGradient{1, {1, job.lowest}}, rows,
                  {call.input<float>(plan_.form.sinks), Region<float>(job.maxima, rows),
                   Region<float>(job.inverse_totals, rows), deltas},
                  {call.input_gradient<float>(plan_.form.sinks)});
  }

 private:
  using Job = cuda::AttentionJob;
  using Heads = cuda::PackOperand<float>;

  /// The type of the tiles.
  static Type held_as(const Op& op) {
    const auto is_low = [](const Edge& edge) { return edge.node->type == Type::Bfloat16; };
    return std::all_of(op.inputs.begin(), op.inputs.begin() + 3, is_low) ? Type::Bfloat16 : Type::Float;
  }

  [[nodiscard]] Job job_for(const Call& call) const {
    const AttentionValue value(plan_, call);
    const AttentionTiling& tiling = plan_.tiling;
    const AttentionForm& form = plan_.form;
    Job job{};
    job.q = Heads::along_rows(call.input<float>(0));
    job.k = Heads::along_rows(call.input<float>(1));
    job.v = Heads::along_rows(call.input<float>(2));
    job.result = Heads::along_rows(value.result);
    job.maxima = value.statistics;
    job.inverse_totals = value.statistics + plan_.rows();
    job.batch = plan_.result[0];
    job.queries = static_cast<int>(plan_.result[1]);
    job.keys = static_cast<int>(plan_.keys);
    job.heads = static_cast<int>(plan_.result[2]);
    job.group = static_cast<int>(plan_.group);
    job.size = static_cast<int>(plan_.head_size);
    job.value_size = static_cast<int>(plan_.result[3]);
    job.behind = static_cast<int>(std::min(tiling.behind(), Job::most_steps));
    job.ahead = static_cast<int>(std::min(tiling.ahead(), Job::most_steps));
    if (form.labels > 0) {
      if (form.has_segments) job.segments = call.ids(form.labels).data();
      if (!form.has_segments) job.mask = call.input<float>(form.labels).data();
      job.label_strides[0] = call.inputs[form.labels].layout->strides[form.has_segments ? 2 : 0];
      job.label_strides[1] = call.inputs[form.labels].layout->strides[3];
    }
    if (form.bias > 0) {
      job.bias = call.input<float>(form.bias).data();
      for (int axis = 0; axis < 4; ++axis)
        job.bias_strides[axis] = call.inputs[form.bias].layout->broadcast_stride(axis, 4);
    }
    if (form.sinks > 0) {
      job.sinks = call.input<float>(form.sinks).data();
      job.sink_stride = call.inputs[form.sinks].layout->strides[1];
    }
    job.scale = static_cast<float>(tiling.adjustment.scale);
    job.softcap = static_cast<float>(tiling.adjustment.softcap);
    job.dropout = static_cast<float>(tiling.dropout);
    job.lowest = std::numeric_limits<float>::lowest();
    job.key = tiling.key;
    return job;
  }

  const Attention<float, D>& op_;
  const AttentionPartition& plan_;
  Type held_;
};

/// It keeps each row's log-sum-exp in the place of its maximum.
template <std::same_as<Cuda> D>
class CudnnAttention final : public NativeKernel {
 public:
  CudnnAttention(const Attention<float, D>& op, const cuda::CudnnGraph& ahead, const cuda::CudnnGraph& back)
      : op_(op), forward_(ahead), backward_(back) {}

  /// Null if cuDNN declines. It would draw other dropout masks than the CPU's. It compiles kernels for each shape, so
  /// it gets only lengths that are multiples of 64.
  static std::unique_ptr<const NativeKernel> make(const Attention<float, D>& op) {
    const AttentionPartition& plan = op.partition();
    const AttentionTiling& tiling = plan.tiling;
    const bool is_plain =
        op.inputs.size() == 3 && !tiling.adjusts && tiling.dropout == 0 && (tiling.causal || tiling.window == 0);
    const auto suits = [](const Edge& edge) {
      return edge.node->type == Type::Bfloat16 && edge.shape()[1] % 64 == 0 && suits_cudnn(edge);
    };
    if (!is_plain || !std::ranges::all_of(op.inputs, suits)) return nullptr;
    const std::array<Layout, 3> layouts{op.inputs[0].layout, op.inputs[1].layout, op.inputs[2].layout};
    const auto graph = [&](bool backward) {
      return cuda::cudnn_graph(cuda::attention_problem(backward, layouts, tiling.adjustment.scale, tiling.causal,
                                                       tiling.window < plan.keys ? tiling.window : 0));
    };
    const cuda::CudnnGraph* const back = graph(true);
    const cuda::CudnnGraph* const ahead = back != nullptr ? graph(false) : nullptr;
    return ahead != nullptr ? std::make_unique<CudnnAttention>(op, *ahead, *back) : nullptr;
  }

  [[nodiscard]] std::size_t workspace_bytes(bool backward) const override {
    CudnnScratch<D> scratch(nullptr);
    for (int i = 0; backward && i < 3; ++i) scratch.take(Layout(op_.inputs[i].shape()), Type::Bfloat16);
    return scratch.bytes_with(backward ? backward_ : forward_);
  }

  void forward(const Call& call) const override {
    const AttentionValue value(op_.partition(), call);
    forward_.run({input(call, 0), input(call, 1), input(call, 2), value.result.data().raw, value.statistics},
                 call.scratch);
    // The rest of the op's value is unused, but DetectAnomaly reads it.
    fill<float, D>({value.statistics + op_.partition().rows(), Shape(op_.partition().rows())}, 0);
  }

  void backward(const Call& call) const override {
    const AttentionValue value(op_.partition(), call);
    CudnnScratch<D> scratch(call.scratch);
    std::array<Region<float>, 3> made;
    for (int i = 0; i < 3; ++i)
      made[i] = scratch.take_for(call.input_gradient<float>(i), Layout(op_.inputs[i].shape()), Type::Bfloat16);
    backward_.run({input(call, 0), input(call, 1), input(call, 2), value.result.data().raw, value.statistics,
                   call.result.gradient, made[0].data().raw, made[1].data().raw, made[2].data().raw},
                  scratch.rest());
    for (int i = 0; i < 3; ++i) scratch.deliver(made[i], call.input_gradient<float>(i));
  }

 private:
  static const void* input(const Call& call, int i) { return call.input<float>(i).data().raw; }

  const Attention<float, D>& op_;
  const cuda::CudnnGraph& forward_;
  const cuda::CudnnGraph& backward_;
};

/// Null if neither suits the op.
template <std::same_as<Cuda> D>
std::unique_ptr<const NativeKernel> native_attention(const Attention<float, D>& op) {
  if (forced_tile_length() > 0) return nullptr;
  if (auto kernel = CudnnAttention<D>::make(op)) return kernel;
  return FusedGpuAttention<D>::suits(op) ? std::make_unique<FusedGpuAttention<D>>(op) : nullptr;
}

}  // namespace slimgrad::detail
