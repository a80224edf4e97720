// slimgrad::cudnn: turns the engine's problems into cuDNN's graphs. Linking it is enough for them to be used.

#include "slimgrad/detail/backend/cuda/cudnn.hpp"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>
#include <unordered_map>
#include <utility>

namespace slimgrad::detail::cuda {
namespace {

namespace fe = cudnn_frontend;
using Kind = CudnnProblem::Kind;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

cudnnHandle_t handle(const ContextLock& gpu) {
  return process_wide<"cuDNN handle", cudnnHandle_t>([&] {
    cudnnHandle_t made = nullptr;
    cudnnStatus_t status = cudnnCreate(&made);
    if (status == CUDNN_STATUS_SUCCESS) status = cudnnSetStream(made, gpu->stream);
    if (status != CUDNN_STATUS_SUCCESS) fail<DeviceError>("cuDNN could not start: ", cudnnGetErrorString(status));
    return new cudnnHandle_t(made);
  });
}

fe::DataType_t data_type(Type type) {
  return type == Type::Bfloat16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::FLOAT;
}

template <std::size_t Count>
std::vector<std::int64_t> listed(const std::array<Index, Count>& numbers) {
  return {numbers.begin(), numbers.end()};
}

/// A tensor's id is one more than its position in the problem.
class Graph final : public CudnnGraph {
 public:
  explicit Graph(CudnnProblem problem) : problem_(std::move(problem)) {
    graph_.set_io_data_type(data_type(problem_.tensors[0].type))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  /// Goes as far as finding an engine. With a `device`, it needs no GPU.
  fe::error_t choose_engine(std::string_view device) {
    if (!device.empty()) {
      const auto properties = std::make_shared<fe::DeviceProperties>();
      if (fe::error_t error = properties->deserialize({device.begin(), device.end()}); error.is_bad()) return error;
      graph_.set_device_properties(properties).set_sm_version(90);
    }
    is_attention() ? add_attention() : add_convolution();  // A node copies what the graph knows of the device.
    fe::error_t error = graph_.validate();
    if (error.is_good())
      error = device.empty() ? graph_.build_operation_graph(handle({})) : graph_.build_operation_graph();
    if (error.is_good()) error = graph_.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    if (error.is_bad()) return error;
    // Attention asks for determinism in its graph.
    using Note = fe::NumericalNote_t;
    if (!is_attention()) graph_.deselect_numeric_notes({Note::NONDETERMINISTIC, Note::REDUCED_PRECISION_REDUCTION});
    if (problem_.tensors[0].type == Type::Float && !problem_.may_use_tf32)
      graph_.deselect_numeric_notes({Note::TENSOR_CORE, Note::DOWN_CONVERT_INPUTS});
    return graph_.deselect_workspace_greater_than(static_cast<std::int64_t>(problem_.most_workspace)).check_support();
  }

  fe::error_t load_kernels() {
    fe::error_t error = graph_.build_plans();
    if (error.is_good()) error = graph_.get_workspace_size(workspace_bytes_);
    // The front end's own part of the workspace is outside the engine's limit.
    if (error.is_good() && workspace_bytes() > problem_.most_workspace)
      return {fe::error_code_t::GRAPH_NOT_SUPPORTED, "The workspace is too large."};
    return error;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const std::vector<const void*>& tensors, void* workspace) const override {
    std::unordered_map<std::int64_t, void*> places;
    for (Index i = 0; i < std::ssize(tensors); ++i) places[i + 1] = const_cast<void*>(tensors[i]);
    const ContextLock gpu;
    fe::error_t error = graph_.execute(handle(gpu), places, workspace);
    if (error.is_bad()) fail<DeviceError>("cuDNN could not run a graph: ", error.get_message());
  }

 private:
  [[nodiscard]] bool is_attention() const {
    return problem_.kind == Kind::Attention || problem_.kind == Kind::AttentionBackward;
  }

  void describe(fe::graph::Tensor_attributes& tensor, int i) const {
    const CudnnTensor& own = problem_.tensors[i];
    tensor.set_uid(i + 1)
        .set_dim(listed(own.lengths))
        .set_stride(listed(own.strides))
        .set_data_type(data_type(own.type));
  }

  Tensor input(int i) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, i);
    return graph_.tensor(tensor);
  }

  void output(const Tensor& tensor, int i) const { describe(tensor->set_output(true), i); }

  template <std::copy_constructible Attributes>
  [[nodiscard]] Attributes masked(Attributes attributes) const {
    attributes.set_attn_scale(problem_.scale);
    if (!problem_.causal) return attributes;
    const bool is_square = problem_.tensors[0].lengths[2] == problem_.tensors[1].lengths[2];
    attributes
        .set_diagonal_alignment(is_square ? fe::DiagonalAlignment_t::TOP_LEFT : fe::DiagonalAlignment_t::BOTTOM_RIGHT)
        .set_diagonal_band_right_bound(0);
    if (problem_.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(problem_.window));
    return attributes;
  }

  void add_attention() {
    if (problem_.kind == Kind::Attention) {
      const auto made =
          graph_.sdpa(input(0), input(1), input(2), masked(fe::graph::SDPA_attributes().set_generate_stats(true)));
      for (int i = 0; i < 2; ++i) output(made[i], 3 + i);
      return;
    }
    const auto made =
        graph_.sdpa_backward(input(0), input(1), input(2), input(3), input(5), input(4),
                             masked(fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(true)));
    for (int i = 0; i < 3; ++i) output(made[i], 6 + i);
  }

  template <std::default_initializable Attributes>
  [[nodiscard]] Attributes sliding() const {
    return Attributes()
        .set_stride(listed(problem_.stride))
        .set_padding(listed(problem_.padding))
        .set_dilation(listed(problem_.dilation));
  }

  void add_convolution() {
    using namespace fe::graph;
    if (problem_.kind == Kind::Convolution)
      return output(graph_.conv_fprop(input(0), input(1), sliding<Conv_fprop_attributes>()), 2);
    if (problem_.kind == Kind::ImageGradient)
      return output(graph_.conv_dgrad(input(2), input(1), sliding<Conv_dgrad_attributes>()), 0);
    output(graph_.conv_wgrad(input(2), input(0), sliding<Conv_wgrad_attributes>()), 1);
  }

  CudnnProblem problem_;
  fe::graph::Graph graph_;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace

CudnnPlan plan_with_cudnn(const CudnnProblem& problem, std::string_view device) {
  auto graph = std::make_unique<Graph>(problem);
  if (fe::error_t error = graph->choose_engine(device); error.is_bad()) return {.refusal = error.get_message()};
  if (fe::error_t error = graph->load_kernels(); error.is_bad())
    return {.has_engine = true, .refusal = error.get_message()};
  return {.graph = std::move(graph), .has_engine = true};
}

// NOLINTNEXTLINE(misc-use-anonymous-namespace): it follows the function that it names
[[maybe_unused]] static const auto planner = cudnn().planner = plan_with_cudnn;

}  // namespace slimgrad::detail::cuda
