// The CPU's own kernels.

#include "support/oracle.hpp"

TEST_CASE("fused attention agrees with the general kind, for any shape, option and thread count") {
  std::mt19937 random(1);
  const auto below = [&](unsigned limit) { return static_cast<Index>(random() % limit); };
  for (int trial = 0; trial < (sanitized ? 4 : 24); ++trial) {
    const Threads threads(1 + trial % 5);
    const Index batch = 1 + below(2);
    const Index time = 16 + below(trial % 4 == 0 ? 300 : 100) + (trial % 4 == 0 ? 200 : 0);
    const Index keys = time + below(2) * below(120);
    const Index key_heads = 1 + below(2);
    const Index heads = key_heads * (1 + below(2));
    const Index size = 1 + below(trial % 4 == 1 ? 150 : 20);
    const Index value_size = 1 + below(trial % 4 == 2 ? 150 : 20);
    const sg::AttentionOptions options{
        .causal = below(3) > 0, .window = below(2) * (2 + below(150)), .softcap = 2.0 * below(2)};
    const Labels labels = random_segments(random, batch, keys);
    INFO("trial ", trial);
    check_against_double(
        {{batch, time, heads, size}, {batch, size, key_heads, keys}, {batch, keys, key_heads, value_size}},
        [&](const auto& in) {
          const auto k = sg::transpose(in[1], 1, 3);
          if (trial % 3 == 0) return sg::attention(in[0], k, in[2], labels, options);
          return sg::attention(in[0], k, in[2], {.segments = trial % 3 == 1 ? std::optional(labels) : std::nullopt},
                               options);
        });
  }
}

TEST_CASE("fused attention takes sinks, and a constant bias that may broadcast") {
  std::mt19937 random(3);
  const Shape biases[] = {{2, 4, 270, 290}, {270, 290}, {4, 1, 290}, {2, 1, 270, 1}};
  for (int trial = 0; trial < (sanitized ? 1 : 5); ++trial) {
    const Threads threads(1 + trial);
    const Index key_heads = 1 + trial % 2;
    const Labels labels = random_segments(random, 2, 290);
    INFO("trial ", trial);
    check_against_double(
        {{2, 270, 4, 5}, {2, 290, key_heads, 5}, {4}}, [&]<class T>(const std::vector<ParameterOf<T>>& in) {
          sg::AttentionInputs<T> inputs{.sinks = in[2]};
          sg::seed(trial);
          if (trial < 4) inputs.bias = sg::cast<T>(TensorOf<Bf16>::randn(biases[trial]));
          if (trial == 1) inputs.segments = labels;
          return sg::attention(in[0], in[1], in[1], inputs, {.causal = trial != 2, .softcap = trial == 4 ? 3.0 : 0.0});
        });
  }
}

TEST_CASE("the scratch of the CPU's own kernels stays small with many threads") {
  const Threads threads(16);
  const auto scratch = [](const Tensor& y) {
    return static_cast<const sg::detail::Op&>(*sg::detail::edge_of(y).node).traits.backward_scratch / mebibyte;
  };
  const Tensor keys = Tensor::zeros({1, 8192, 8, 128});
  CHECK(scratch(sg::attention(Tensor::zeros({1, 8192, 32, 128}), keys, keys, {.causal = true})) < 24);
  for (const Index width : {512, 1024}) {
    const Tensor weight = Tensor::zeros({width, width, 3, 3});
    const auto weight_mebibytes = static_cast<std::size_t>(9 * width * width * 4 >> 20);
    CHECK(scratch(sg::conv2d(Tensor::zeros({32, 7, 7, width}), weight, {.padding = 1})) <
          32 + 5 * 16 + weight_mebibytes);
  }
}

TEST_CASE("fused attention adds up gradients that overlap") {
  const Threads threads(3);
  check_against_double({{2, 150, 5, 8}}, [](const auto& in) {
    return sg::attention(sg::slice(in[0], 2, 0, 4), sg::slice(in[0], 2, 1, 3), sg::slice(in[0], 2, 2, 4),
                         {.causal = true});
  });
}

TEST_CASE("fused attention hides a NaN in padding, and shows one that counts") {
  const auto attend = [](double hidden, double shown) {
    Values x(40 * 4, 0.5);
    Values ids(40, 1);
    ids[20] = 0;
    x[20 * 4] = hidden;
    x[30 * 4] = shown;
    const Parameter all(Tensor::from(x, {1, 40, 1, 4}));
    const Tensor y = sg::attention(all, all, all, {.segments = Labels::from(ids, {1, 40})}, {});
    if (std::isnan(shown)) return values_of(y);
    sg::backward(sg::sum(y * y));
    return values_of(all.grad());
  };
  CHECK(attend(not_a_number, 2) == attend(0, 2));
  CHECK(std::isnan(attend(0, not_a_number).front()));
}

TEST_CASE("Winograd's convolution agrees with im2col, for any shape, padding and thread count") {
  std::mt19937 random(2);
  const auto below = [&](unsigned limit) { return static_cast<Index>(random() % limit); };
  for (int trial = sanitized ? 8 : 0; trial < 10; ++trial) {
    const Threads threads(1 + trial % 3);
    const Index inputs = 16 + below(trial % 2 == 0 ? 20 : 60);
    const Index outputs = 16 + below(trial % 2 == 0 ? 60 : 20);
    const sg::ConvOptions options{.padding = {below(4), below(3)}};
    INFO("trial ", trial);
    // The images are a view, and have a second reader.
    check_against_double(
        {{trial == 0 ? 12 : 2, 9 + below(8), 9 + below(8), inputs + 1}, {outputs, inputs, 3, 3}, {outputs}},
        [&](const auto& in) {
          const auto x = sg::slice(in[0], 3, 1, inputs + 1);
          return sg::Tensor(sg::conv2d(x, in[1], in[2], options) + sg::conv2d(x * 2, in[1], options) + sg::mean(in[0]));
        });
  }
}

TEST_CASE("Winograd's convolution takes the channels of a large weight in groups" * doctest::skip(sanitized)) {
  const Threads threads(2);
  check_against_double({{8, 3, 3, 300}, {130, 300, 3, 3}, {130}},
                       [](const auto& in) { return sg::conv2d(in[0], in[1], in[2], {.padding = 1}); });
}

TEST_CASE_TEMPLATE("a batch norm with its activation gives what the two give apart, under any save policy", T, float,
                   double, Bf16) {
  const Threads threads(3);
  enum class Way : std::uint8_t { Apart, Fused, Recomputed, Tagged };
  const auto run = [](Way way) {
    const auto function = [&](const auto& in) {
      sg::nn::BatchNorm<T> norm(70);
      norm.weight = in[2].tied();
      norm.bias = in[3].tied();
      const TensorOf<T> y = norm(sg::linear(in[0], in[1]));
      const auto activate = [&] { return TensorOf<T>(y * sg::sigmoid(y)); };
      if (way == Way::Apart) return sg::linear(y * sg::sigmoid(y) + TensorOf<T>::zeros({1}), in[4]);
      return sg::linear(way == Way::Tagged ? sg::saving(sg::save::Recompute{}, activate) : activate(), in[4]);
    };
    return outcome<T>({{6, 30, 20, 5}, {70, 5}, {70}, {70}, {3, 70}}, function, way == Way::Recomputed);
  };
  const std::vector<Values> expected = run(Way::Apart);
  for (const Index slab : {0, 16}) {
    const Slabs slabs(slab);
    const std::vector<Values> fused = run(Way::Fused);
    for (std::size_t i = 0; i < fused.size(); ++i)
      CHECK(relative_error(fused[i], expected[i]) < (sizeof(T) == 2 ? 3e-2 : sizeof(T) == 4 ? 1e-5 : 1e-12));
    CHECK((run(Way::Recomputed) == fused));
    CHECK((run(Way::Tagged) == fused));
  }
}

TEST_CASE("a batch norm takes in its activation only if nothing else reads it") {
  sg::nn::BatchNorm<> norm(3);
  const Tensor y = norm(Tensor::randn({2000, 3}) + 1);
  const Tensor z = sg::relu(y);
  const sg::update::InBackward update{sg::Sgd{.lr = 1}};
  const auto is_fused = [&](const Tensor& loss) {
    const auto step = planned(loss, sg::save::Keep{}, update);
    return std::ranges::any_of(step.graph.vertices, [](const sg::detail::Vertex& vertex) {
      return !vertex.resident && vertex.op().traits.name == "batch_norm_activation";
    });
  };
  CHECK(is_fused(sg::sum(z * z)));
  CHECK(!is_fused(sg::sum(z * y)));
  // A value that is kept can be read through its activation after the update.
  sg::backward(sg::keeping(sg::mean(z * z), y), sg::save::Keep{}, update);
  CHECK(values_of(z) == values_of(sg::relu(y)));
  CHECK(norm.running_mean.to_vector()[0] == Approx(0.1).epsilon(0.01));
}

TEST_CASE("a max pool's gradient takes the place of a large batch, with the same values") {
  const auto gradient = [](Index tile) {
    const Slabs slabs(tile);
    sg::seed(4);
    const Parameter x(Tensor::randn({8, 9, 9, 3}));
    const Tensor y = sg::max_pool2d(x * 2, 3, {.stride = 2, .padding = 1});
    CHECK((static_cast<const sg::detail::Op&>(*sg::detail::edge_of(y).node).traits.gradient_over_value != 0) ==
          (tile == 1));
    sg::backward(sg::sum(y * y));
    return values_of(x.grad());
  };
  CHECK(gradient(1) == gradient(0));
}

TEST_CASE("a depthwise convolution of several images at once equals that of each by itself") {
  const Threads threads(2);
  for (const Index stride : {1, 2}) {
    const std::vector<Shape> shapes{{9, 6, 7, 59}, {59, 1, 3, 3}};
    const sg::ConvOptions options{.stride = stride, .padding = 1, .groups = 59};
    const auto together = outcome<float>(shapes, [&](const auto& in) { return sg::conv2d(in[0], in[1], options); });
    const auto apart = outcome<float>(shapes, [&](const auto& in) {
      std::vector<Tensor> each;
      for (const Tensor& image : sg::split(in[0], 0, std::vector<Index>(9, 1)))
        each.push_back(sg::conv2d(image, in[1], options));
      return sg::concat(each, 0);
    });
    for (std::size_t i = 0; i < apart.size(); ++i) CHECK(relative_error(together[i], apart[i]) < 1e-5);
  }
}
