// Puts the engine's graphs before the real cuDNN, as far as that goes with no GPU. It is told of an H100.

#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>
#include <slimgrad/detail/backend/cuda/cudnn.hpp>

namespace {

namespace cuda = slimgrad::detail::cuda;
using slimgrad::Index;
using slimgrad::Shape;
using slimgrad::detail::Layout;
using slimgrad::detail::Type;
using Kind = cuda::CudnnProblem::Kind;

constexpr const char* h100 =
    R"({"deviceVer": 900, "multiProcessorCount": 132, "warpSize": 32, "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "regsPerBlock": 65536, "totalGlobalMem": 84929347584, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "l2CacheSize": 52428800,
  "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0, "cudaDeviceId": 0, "driverVer": 13000, "deviceName": "NVIDIA H100 80GB HBM3"})";

cuda::CudnnPlan plan_attention(bool backward, const Layout& q, const Layout& k, bool causal, Index window = 0) {
  return cuda::plan_with_cudnn(cuda::attention_problem(backward, {q, k, k}, 0.125, causal, window), h100);
}

}  // namespace

TEST_CASE("cuDNN has an engine for each kind of attention that it is given") {
  const Layout joined = Layout(Shape(16, 1024, 36, 64)).sliced(2, 0, 12);
  const Layout queries(Shape(4, 2048, 32, 64));
  const Layout keys(Shape(4, 2048, 8, 64));
  for (const bool backward : {false, true}) {
    int number = 0;
    for (const cuda::CudnnPlan& plan :
         {plan_attention(backward, joined, joined, true), plan_attention(backward, queries, keys, true),
          plan_attention(backward, queries, keys, false), plan_attention(backward, queries, keys, true, 512),
          plan_attention(backward, Layout(Shape(4, 128, 8, 128)), Layout(Shape(4, 256, 8, 128)), true)}) {
      INFO("backward ", backward, ", case ", number++, ": ", plan.refusal);
      CHECK(plan.has_engine);
    }
    const Layout odd(Shape(1, 64, 2, 20));
    CHECK(!plan_attention(backward, odd, odd, true).has_engine);
  }
}

TEST_CASE("cuDNN has an engine for each direction of a convolution") {
  struct Layer {
    Shape x, weight;
    Index stride;
  };
  for (const auto& [x, weight, stride] :
       {Layer{{128, 224, 224, 3}, {64, 3, 7, 7}, 2}, Layer{{128, 56, 56, 64}, {64, 64, 3, 3}, 1},
        Layer{{128, 14, 14, 256}, {512, 256, 3, 3}, 2}, Layer{{8, 20, 30, 64}, {64, 16, 3, 5}, 1}}) {
    const auto window = slimgrad::detail::checked_window("conv2d", x, {weight[2], weight[3]}, stride,
                                                         {weight[2] / 2, weight[3] / 2}, 1);
    for (const Type type : {Type::Bfloat16, Type::Float}) {
      for (const Kind kind : {Kind::Convolution, Kind::ImageGradient, Kind::WeightGradient}) {
        const cuda::CudnnPlan plan =
            cuda::plan_with_cudnn(cuda::convolution_problem(kind, window, x, weight, type), h100);
        INFO(weight, ", type ", static_cast<int>(type), ", kind ", static_cast<int>(kind), ": ", plan.refusal);
        CHECK(plan.has_engine);
      }
    }
  }
}
