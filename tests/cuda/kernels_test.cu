// The GPU's own kernels against the general code, and against the CPU. On hardware they also run at real sizes.

#include "support/llama.hpp"
#include "support/oracle.hpp"

namespace {

/// Runs `test` with cuDNN if the program has it, and then without.
void with_and_without_cudnn(Callback<void()> test) {
  auto& planner = sg::detail::cuda::cudnn().planner;
  if (planner != nullptr) test();
  const std::shared_ptr<void> restore(nullptr,
                                      [&planner, own = std::exchange(planner, nullptr)](void*) { planner = own; });
  INFO("without cuDNN");
  test();
}

/// The results of `function` and its gradients on both devices, from the same inputs.
template <class T, class F>
void check_against_cpu(const std::vector<Shape>& shapes, F function, double tolerance) {
  const auto run = [&]<class D>(D) {
    sg::seed(2);
    const auto noise = [](const Shape& shape) { return sg::to<D>(sg::cast<T>(sg::Tensor<Bf16>::randn(shape))); };
    std::vector<sg::Parameter<T, D>> inputs;
    inputs.reserve(shapes.size());
    for (const Shape& shape : shapes) inputs.emplace_back(noise(shape));
    const sg::Tensor<T, D> y = function(inputs, D{});
    sg::backward(sg::sum(y * noise(y.shape())));
    std::vector<Values> all{values_of(function(inputs, D{}))};
    for (const auto& input : inputs) all.push_back(values_of(input.grad()));
    return all;
  };
  const std::vector<Values> expected = run(sg::Cpu{});
  const std::vector<Values> actual = run(sg::Cuda{});
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("result or gradient ", i, " of ", shapes[0]);
    CHECK(relative_error(actual[i], expected[i]) <= tolerance);
  }
}

template <class T, class D>
Values decoder_losses() {
  sg::seed(0);
  const Index width = simulated ? 16 : 256;
  const examples::Llama<T, D> model({.vocabulary = 4 * width + 1,
                                     .width = width,
                                     .hidden = 2 * width,
                                     .layers = simulated ? 1 : 4,
                                     .heads = 2,
                                     .key_heads = 1,
                                     .head_size = width / 2});
  const auto tokens = sg::to<D>(sg::cast<std::int64_t>(sg::Tensor<>::rand({2, simulated ? 65 : 257}) * width));
  Values losses(simulated ? 4 : 20);
  for (double& loss : losses)
    loss = sg::backward(model.loss(tokens), sg::save::Recompute{},
                        sg::update::InBackward{sg::AdamW{.lr = simulated ? 1e-2 : 3e-4}})
               .item();
  return losses;
}

}  // namespace

TEST_CASE("kernels: fused attention agrees with the general kind, for any shape and option") {
  std::mt19937 random(1);
  const auto below = [&](unsigned limit) { return static_cast<Index>(random() % limit); };
  for (int trial = 0; trial < (simulated ? 12 : 48); ++trial) {
    const Index batch = 1 + trial % 2;
    const Index time = 1 + below(!simulated ? 400 : trial % 4 == 0 ? 150 : 40);
    const Index keys = time + below(2) * below(70);
    const Index key_heads = 1 + below(2);
    const Index heads = key_heads * (1 + below(2));
    const Index size = trial % 4 == 1 ? 72 : trial % 4 == 2 ? 16 : 1 + below(20);
    const Index value_size = trial % 4 == 3 ? 65 + below(64) : size;
    const sg::AttentionOptions options{.causal = below(3) > 0,
                                       .dropout = trial % 5 == 4 ? 0.3 : 0,
                                       .window = below(2) * (2 + below(90)),
                                       .softcap = 2.0 * below(2)};
    const Labels labels = random_segments(random, batch, keys + 1);
    const Labels own = sg::slice(labels, 1, 1, keys + 1);
    INFO("trial ", trial);
    check_against_double(
        {{batch, time, heads, size}, {batch, size, key_heads, keys}, {batch, keys, key_heads, value_size}, {heads}},
        [&]<class T>(const std::vector<ParameterOf<T>>& in) -> TensorOf<T> {
          sg::seed(trial);
          const auto k = sg::transpose(in[1], 1, 3);
          if (trial % 3 == 0) return sg::attention(in[0], k, in[2], own, options) + sg::mean(in[3]);
          sg::AttentionInputs<T, Device> inputs{.sinks = in[3]};
          if (trial % 3 == 1) inputs.segments = own;
          if (trial % 2 == 0) inputs.bias = sg::cast<T>(TensorOf<Bf16>::randn({heads, time, keys}));
          return sg::attention(in[0], k, in[2], inputs, options);
        });
  }
}

TEST_CASE("kernels: fused attention takes more blocks than its grid has, and long packed sequences") {
  std::mt19937 random(2);
  for (const Shape& shape : {simulated ? Shape{9, 3, 8, 4} : Shape{70, 20, 128, 8},
                             simulated ? Shape{1, 260, 1, 8} : Shape{2, 4096, 8, 128}}) {
    const Labels labels = random_segments(random, shape[0], shape[1]);
    check_against_double({shape, shape, shape}, [&](const auto& in) {
      return sg::attention(in[0], in[1], in[2], {.segments = labels}, {.causal = true});
    });
  }
}

TEST_CASE(
    "kernels: plain attention agrees with the general kind, by cuDNN or not, and adds up gradients that overlap") {
  const Index time = simulated ? 128 : 1024;
  const Index size = simulated ? 8 : 64;
  with_and_without_cudnn([&] {
    for (const Index window : {0, 70}) {
      check_against_double({{simulated ? 1 : 4, time, 4, size}}, [&](const auto& in) {
        return sg::attention(sg::slice(sg::slice(in[0], 2, 0, 2), 1, window > 0 ? 64 : 0, time),
                             sg::slice(in[0], 2, 2, 3), sg::slice(in[0], 2, 3, 4), {.causal = true, .window = window});
      });
    }
    check_against_double({{1, time / 2, 3, 2 * size}}, [](const auto& in) {
      return sg::attention(sg::slice(in[0], 2, 0, 2), sg::slice(in[0], 2, 0, 2), sg::slice(in[0], 2, 1, 3));
    });
  });
}

TEST_CASE("kernels: convolution agrees with im2col in double, by cuDNN or not") {
  const Index side = simulated ? 7 : 56;
  const Index channels = simulated ? 4 : 64;
  with_and_without_cudnn([&] {
    for (const sg::ConvOptions& options :
         {sg::ConvOptions{.padding = 1}, {.stride = 2, .padding = {0, 2}, .dilation = {1, 2}, .groups = 2}}) {
      check_against_double(
          {{simulated ? 2 : 8, side, side + 1, channels},
           {2 * channels, channels / options.groups, 3, 3},
           {2 * channels}},
          [&]<class T>(const std::vector<ParameterOf<T>>& in) -> TensorOf<T> {
            return sg::conv2d(in[0], in[1], in[2], options) + sg::conv2d(in[0], in[1], options);
          },
          1e-4);
    }
  });
}

TEST_CASE_TEMPLATE("kernels: norms, log-sum-exp and max pooling agree with the CPU's", T, float, Bf16) {
  const double tolerance = std::same_as<T, float> ? 2e-5 : 2e-2;
  for (const Index width : {Index{5}, Index{264}, Index{simulated ? 2500 : 50'257}}) {
    const Index rows = simulated ? 11 : 300;
    check_against_cpu<T>(
        {{rows, width}, {width}, {width}}, [](const auto& in, auto) { return sg::layer_norm(in[0], in[1], in[2]); },
        tolerance);
    check_against_cpu<T>(
        {{width, rows}, {width}}, [](const auto& in, auto) { return sg::rms_norm(sg::transpose(in[0], 0, 1), in[1]); },
        tolerance);
    check_against_cpu<T>({{rows, width}}, [](const auto& in, auto) { return sg::log_softmax(in[0]); }, tolerance);
  }
  for (const Index channels : {16, 11}) {
    check_against_cpu<T>(
        {{2, simulated ? 9 : 112, 12, channels}},
        []<class D>(const auto& in, D) {
          return sg::max_pool2d(sg::Tensor<T, D>(sg::relu(in[0])), 3,
                                {.stride = 2, .padding = 1, .dilation = {1, 2}, .ceil_mode = true});
        },
        tolerance);
  }
}

TEST_CASE("kernels: an embedding's gradient has the CPU's bits, however many ids repeat") {
  for (const Index count : {Index{17}, Index{2048}, Index{simulated ? 4100 : 70'000}}) {
    check_against_cpu<float>(
        {{300, 12}},
        [&]<class D>(const auto& in, D) {
          std::vector<std::int64_t> ids(count);
          for (Index i = 0; i < count; ++i) ids[i] = i * i % 293;
          return sg::embedding(in[0], sg::Tensor<std::int64_t, D>::from(ids, {count}), {.padding_idx = 4});
        },
        0);
  }
}

TEST_CASE_TEMPLATE("kernels: a product whose batch broadcasts agrees with the CPU's", T, float, Bf16) {
  for (const Index side : {8, 7}) {
    for (const Shape& right : {Shape{3, 1, side, side}, Shape{4, side, side}, Shape{1, 1, side, side}})
      check_against_cpu<T>(
          {{3, 4, side, side}, right}, [](const auto& in, auto) { return sg::matmul(in[0], in[1]); },
          std::same_as<T, float> ? 1e-5 : 1e-2);
  }
}

TEST_CASE("kernels: dividing by a reciprocal is exact") {
  using sg::detail::cuda::max_int32;
  std::mt19937_64 random(4);
  for (int trial = 0; trial < 20'000; ++trial) {
    const auto divisor = 1 + static_cast<Index>(random() >> (31 + trial % 33));
    const Index multiple = max_int32 / divisor * divisor;
    for (const Index n :
         {static_cast<Index>(random() >> (30 + trial % 7)), max_int32, multiple, std::max<Index>(0, multiple - 1)})
      REQUIRE(sg::detail::cuda::Divisor(divisor).divide(n) == n / divisor);
  }
}

TEST_CASE("a decoder trains as it does on the CPU") {
  const Values expected = decoder_losses<float, sg::Cpu>();
  CHECK(expected.back() < expected.front() - 0.1);
  CHECK(difference(decoder_losses<float, sg::Cuda>(), expected, 1e-3) == "");
  with_and_without_cudnn([&] { CHECK(difference(decoder_losses<Bf16, sg::Cuda>(), expected, 5e-2) == ""); });
}
