// cuDNN's graphs as plain loops, in the place of slimgrad::cudnn. It declines what the front end's manual rules out.

#include <cmath>
#include <numeric>
#include <slimgrad/detail/backend/cuda/cudnn.hpp>
#include <slimgrad/detail/core/address.hpp>
#include <utility>

#include "simulator/machine.hpp"

namespace slimgrad::detail::cuda {
namespace {

using Kind = CudnnProblem::Kind;
using Position = std::array<Index, 4>;

template <class Visit>
void for_each_index(const Position& lengths, Visit visit) {
  for (Index i = 0; i < lengths[0] * lengths[1]; ++i) {
    for (Index j = 0; j < lengths[2] * lengths[3]; ++j)
      visit(Position{i / lengths[1], i % lengths[1], j / lengths[3], j % lengths[3]});
  }
}

/// A dense copy.
struct Values {
  Position lengths;
  std::vector<double> items = std::vector<double>(lengths[0] * lengths[1] * lengths[2] * lengths[3]);

  double& operator()(Index a, Index b, Index c, Index d) {
    return items[((a * lengths[1] + b) * lengths[2] + c) * lengths[3] + d];
  }
};

bool is_attention(const CudnnProblem& problem) {
  return problem.kind == Kind::Attention || problem.kind == Kind::AttentionBackward;
}

bool is_output(Kind kind, std::size_t i) {
  if (kind == Kind::Attention || kind == Kind::AttentionBackward) return i >= (kind == Kind::Attention ? 3 : 6);
  return i == (kind == Kind::Convolution ? 2 : kind == Kind::WeightGradient ? 1 : 0);
}

void convolve(const CudnnProblem& problem, Values& x, Values& weight, Values& y) {
  const Index filters = weight.lengths[0] / (x.lengths[1] / weight.lengths[1]);
  for_each_index(y.lengths, [&](const Position& at) {
    for_each_index({1, weight.lengths[1], weight.lengths[2], weight.lengths[3]}, [&](const Position& tap) {
      const auto place = [&](int i) {
        return at[2 + i] * problem.stride[i] + tap[2 + i] * problem.dilation[i] - problem.padding[i];
      };
      if (place(0) < 0 || place(0) >= x.lengths[2] || place(1) < 0 || place(1) >= x.lengths[3]) return;
      double& pixel = x(at[0], at[1] / filters * weight.lengths[1] + tap[1], place(0), place(1));
      double& factor = weight(at[1], tap[1], tap[2], tap[3]);
      double& result = y(at[0], at[1], at[2], at[3]);
      if (problem.kind == Kind::Convolution) result += pixel * factor;
      if (problem.kind == Kind::ImageGradient) pixel += result * factor;
      if (problem.kind == Kind::WeightGradient) factor += result * pixel;
    });
  });
}

void attend(const CudnnProblem& problem, std::vector<Values>& all) {
  const Index keys = all[1].lengths[2];
  for_each_index(all[4].lengths, [&](const Position& at) {
    const auto own = [&](int i) { return &all[i](at[0], at[1], at[2], 0); };
    const auto other = [&](int i, Index key) {
      return &all[i](at[0], at[1] / (all[0].lengths[1] / all[1].lengths[1]), key, 0);
    };
    const auto dot = [&](const double* a, const double* b, int like) {
      return std::inner_product(a, a + all[like].lengths[3], b, 0.0);
    };
    const auto add = [&](double* to, double factor, const double* from, int like) {
      for (Index i = 0; i < all[like].lengths[3]; ++i) to[i] += factor * from[i];
    };
    const Index end = problem.causal ? at[2] + keys - all[0].lengths[2] + 1 : keys;
    const Index begin = problem.window > 0 ? std::max<Index>(0, end - problem.window) : 0;
    const auto score = [&](Index key) { return problem.scale * dot(own(0), other(1, key), 0); };
    double& log_sum = *own(4);
    for (Index key = begin; key < end && problem.kind == Kind::Attention; ++key)
      log_sum = key == begin ? score(key)
                             : std::max(log_sum, score(key)) + std::log1p(std::exp(-std::abs(log_sum - score(key))));
    for (Index key = begin; key < end; ++key) {
      const double weight = std::exp(score(key) - log_sum);
      if (problem.kind == Kind::Attention) {
        add(own(3), weight, other(2, key), 2);
        continue;
      }
      const double slope = problem.scale * weight * (dot(own(5), other(2, key), 2) - dot(own(5), own(3), 2));
      add(own(6), slope, other(1, key), 0);
      add(other(7, key), slope, own(0), 0);
      add(other(8, key), weight, own(5), 2);
    }
  });
}

class Graph final : public CudnnGraph {
 public:
  explicit Graph(CudnnProblem problem) : problem_(std::move(problem)) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return 1000; }

  void run(const std::vector<const void*>& tensors, void* workspace) const override {
    const ContextLock gpu;
    const std::lock_guard lock(simulator::mutex);
    const auto is_unfit = [](const void* data) { return data == nullptr || !simulator::is_aligned(data); };
    if (tensors.size() != problem_.tensors.size() || std::ranges::any_of(tensors, is_unfit) || is_unfit(workspace))
      fail<DeviceError>("cuDNN could not run a graph: a tensor is missing or misaligned");
    ++simulator::counts.cudnn_graphs;
    simulator::counts.float_products += problem_.tensors[0].type == Type::Float ? 1 : 0;
    check(simulator::enqueue(gpu->stream, [=, this] { compute(tensors, workspace); }), "run a graph");
  }

 private:
  /// The outputs are spoilt before the inputs are read, so none of them may share memory.
  void compute(const std::vector<const void*>& tensors, void* workspace) const {
    std::vector<Values> all;
    all.reserve(tensors.size());
    for (const CudnnTensor& tensor : problem_.tensors) all.push_back({tensor.lengths});
    const auto for_each_element = [&](bool outputs, auto visit) {
      for (std::size_t i = 0; i < all.size(); ++i) {
        const CudnnTensor& tensor = problem_.tensors[i];
        if (is_output(problem_.kind, i) != outputs) continue;
        for_each_index(tensor.lengths, [&](const Position& at) {
          const Index offset = std::inner_product(at.begin(), at.end(), tensor.strides.begin(), Index{0});
          visit(Address<float>(const_cast<void*>(tensors[i]), tensor.type) + offset,
                all[i](at[0], at[1], at[2], at[3]));
        });
      }
    };
    for_each_element(true, [](Address<float> stored, double /*value*/) { stored.set(0, NAN); });
    std::memset(workspace, 0xFF, workspace_bytes());
    for_each_element(false, [](Address<float> stored, double& value) { value = stored.get(0); });
    is_attention(problem_) ? attend(problem_, all) : convolve(problem_, all[0], all[1], all[2]);
    for_each_element(true, [](Address<float> stored, double value) { stored.set(0, static_cast<float>(value)); });
  }

  CudnnProblem problem_;
};

bool is_supported(const CudnnProblem& problem) {
  if (!is_attention(problem)) {
    return std::ranges::all_of(problem.tensors, [](const CudnnTensor& tensor) {
      return tensor.strides[1] == 1 && tensor.type != Type::Double;
    });
  }
  const auto suits = [](const CudnnTensor& tensor) {
    return tensor.type == Type::Bfloat16 && tensor.strides[3] == 1 && tensor.lengths[3] <= 128 &&
           (tensor.lengths[3] | tensor.strides[0] | tensor.strides[1] | tensor.strides[2]) % 8 == 0;
  };
  const Position& q = problem.tensors[0].lengths;
  const Position& k = problem.tensors[1].lengths;
  return std::all_of(problem.tensors.begin(), problem.tensors.begin() + 4, suits) && q[1] % k[1] == 0 &&
         (problem.causal ? q[2] <= k[2] : problem.window == 0);
}

[[maybe_unused]] const auto planner = cudnn().planner = plan_with_cudnn;

}  // namespace

CudnnPlan plan_with_cudnn(const CudnnProblem& problem, std::string_view /*device*/) {
  if (!is_supported(problem)) return {.refusal = "a simulated refusal"};
  return {.graph = std::make_unique<Graph>(problem), .has_engine = true};
}

}  // namespace slimgrad::detail::cuda
