#include <numeric>

#include "support/convnet.hpp"
#include "support/reference.hpp"

namespace {

template <class T>
TensorOf<T> wave(int salt, const Shape& shape) {
  Values values(shape.elements());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto at = static_cast<double>(i);
    values[i] = std::nearbyint(std::sin(salt + 0.7 * at + 0.013 * (at * at)) * 16) / 16;
  }
  return TensorOf<T>::from(values, shape);
}

/// `windows` in generate.py describes the case. The sums are off by at most `tolerance` times the norm of what they
/// sum.
template <class T>
void check_window(const std::string& name, double tolerance) {
  const Values& numbers = reference(name, "geometry").values;
  const std::vector<Index> g(numbers.begin(), numbers.end());
  const auto pair = [&](int at) { return sg::Extent(g[at], g[at + 1]); };
  std::vector<ParameterOf<T>> in;
  in.emplace_back(wave<T>(0, {g[2], g[6], g[7], g[3]}));
  if (g[1] > 1) in.emplace_back(wave<T>(1, {g[4], g[3] / g[5], g[8], g[9]}));
  if (g[1] > 2) in.emplace_back(wave<T>(2, {g[4]}));
  const sg::ConvOptions options{pair(10), pair(12), pair(14), g[5]};
  const TensorOf<T> out = g[1] == 3   ? sg::conv2d(in[0], in[1], in[2], options)
                          : g[1] == 2 ? sg::conv2d(in[0], in[1], options)
                          : g[0] == 4 ? sg::max_pool2d(in[0], pair(8), {pair(10), pair(12), pair(14)})
                                      : sg::avg_pool2d(in[0], pair(8), {pair(10), pair(12), g[0] == 5});
  sg::backward(sg::keeping(sg::sum(out * wave<T>(3, out.shape())), out));

  const double* expected = reference(name, "sums").values.data();
  for (std::size_t i = 0; i <= in.size(); ++i) {
    const Values result = values_of(i == 0 ? out : in[i - 1].grad());
    const double norm = std::sqrt(std::inner_product(result.begin(), result.end(), result.begin(), 1.0));
    for (const int salt : {4, 5}) {
      const Values weights = values_of(wave<double>(salt, {result.size()}));
      INFO(name, ", result ", i);
      CHECK(std::abs(std::inner_product(result.begin(), result.end(), weights.begin(), 0.0) - *expected++) <
            tolerance * norm);
    }
  }
}

}  // namespace

TEST_CASE_TEMPLATE("convolutions and pools agree with PyTorch over random geometry", T, float, double, Bf16) {
  for (int trial = 0; trial < 140; trial += simulated || sanitized ? 5 : 1) {
    const Slabs slabs(trial % 3);
    const Threads threads(1 + trial / 7 % 2);
    check_window<T>("window" + std::to_string(trial), sizeof(T) == 2 ? 1e-2 : sizeof(T) == 4 ? 1e-5 : 1e-9);
  }
}

TEST_CASE("convolutions and pools agree with PyTorch and finite differences under every policy") {
  check_op("conv2d", GIVES(sg::conv2d(in[0], in[1], in[2], {.stride = {2, 1}, .padding = 1, .groups = 2})));
  check_op("conv2d_depthwise",
           GIVES(sg::conv2d(in[0], in[1], in[2], {.stride = 2, .padding = 2, .dilation = 2, .groups = 3})));
  check_op("conv2d_pointwise", GIVES(sg::conv2d(in[0], in[1], {.stride = 2})));
  check_op("max_pool2d", GIVES(sg::max_pool2d(in[0], 3, {.stride = 2, .padding = 1})));
  check_op("avg_pool2d", GIVES(sg::avg_pool2d(in[0], 3, {.stride = 2, .padding = 1, .count_include_pad = false})));
}

TEST_CASE("views of images and weights, and an image with two readers, agree with finite differences") {
  const auto check = [](const Function<double>& function) {
    Inputs<double> inputs;
    inputs.all.emplace_back(TensorOf<double>::randn({3, 3, 3, 3}));
    CHECK(finite_difference_mismatch(inputs, function) == "");
  };
  static const auto turned = [](const auto& in) { return sg::transpose(in[0], 1, 3); };
  check(GIVES(sg::conv2d(turned(in), turned(in), {.padding = 1}) +
              sg::conv2d(in[0], sg::slice(in[0], 1, 1, 2), {.padding = 1, .groups = 3})));
  check(GIVES(sg::conv2d(turned(in), sg::slice(turned(in), 1, 0, 1), {.groups = 3}) + sg::avg_pool2d(turned(in), 2) +
              sg::max_pool2d(turned(in), 3)));
}

TEST_CASE("a pool's stride is its kernel, a tie goes to the first, and NaN wins") {
  const Parameter x(Tensor::from(Values{1, 1, 0, not_a_number, 9}, {1, 1, 5, 1}));
  CHECK_CLOSE(sg::max_pool2d(x, {1, 2}), 0, ({1, not_a_number}));
  sg::backward(sg::sum(sg::slice(sg::max_pool2d(x, {1, 2}), 2, 0, 1)));
  CHECK(values_of(x.grad()) == Values{1, 0, 0, 0, 0});
}

TEST_CASE("an empty batch of images gives an empty result and zero gradients") {
  const Parameter x(Tensor::zeros({0, 4, 4, 2}));
  for (const Index groups : {1, 2}) {
    const sg::nn::Conv2d<float, Device> conv(2, 2, 3, {.groups = groups});
    const Tensor y = sg::avg_pool2d(sg::max_pool2d(conv(x), 1), 2);
    CHECK(y.shape() == Shape{0, 1, 1, 2});
    sg::backward(sg::sum(y));
    CHECK(sg::max(sg::abs(conv.weight.grad())).item() == 0);
  }
}

TEST_CASE("impossible geometry is a ShapeError that gives the numbers") {
  const Tensor x = Tensor::zeros({1, 5, 6, 4});
  const Tensor w = Tensor::zeros({6, 4, 3, 3});
  CHECK_FAILS(ShapeError, "spans 7 x 7, but the image (shape [1, 5, 6, 4]) with a padding of 0 x 1 is only 5 x 8",
              sg::conv2d(x, w, {.padding = {0, 1}, .dilation = 3}));
  CHECK_FAILS(ShapeError, "has 4 channels (shape [1, 5, 6, 4], channels last) but the weight expects 8",
              sg::conv2d(x, w, {.groups = 2}));
  CHECK_FAILS(ShapeError, "4 groups, but they must divide the weight's 6", sg::conv2d(x, w, {.groups = 4}));
  CHECK_FAILS(ShapeError, "0 groups", sg::conv2d(x, w, {.groups = 0}));
  CHECK_FAILS(ShapeError, "the stride 0 x 0", sg::conv2d(x, w, {.stride = 0}));
  CHECK_FAILS(ShapeError, "the padding -1 x -1", sg::conv2d(x, w, {.padding = -1}));
  CHECK_FAILS(ShapeError, "the bias has shape [4]", sg::conv2d(x, w, Tensor::zeros({4})));
  CHECK_FAILS(ShapeError, "[5, 6, 4] but must be [batch, height", sg::conv2d(Tensor::zeros({5, 6, 4}), w));
  CHECK_FAILS(ShapeError, "the weight has shape [6, 4]", sg::conv2d(x, Tensor::zeros({6, 4})));
  CHECK_FAILS(ShapeError, "max_pool2d: a kernel of 6 x 6", sg::max_pool2d(x, 6));
  CHECK_FAILS(ShapeError, "the padding is 2 x 2 but may be at most half", sg::avg_pool2d(x, 3, {.padding = 2}));
  CHECK_FAILS(ShapeError, "divide both the 4 inputs and the 6 outputs",
              sg::nn::Conv2d<float, Device>(4, 6, 3, {.groups = 3}));
}

TEST_CASE("Conv2d has PyTorch's shapes and initialisation") {
  const sg::nn::Conv2d<float, Device> conv(8, 60, {3, 2}, {.groups = 2});
  CHECK(conv.weight.shape() == Shape{60, 4, 3, 2});
  CHECK(sg::max(sg::abs(conv.weight)).item() * std::sqrt(24) == Approx(0.99).epsilon(0.005));
  CHECK(conv.bias.shape() == Shape{60});
}

TEST_CASE("a convolution's scratch does not grow with the batch or the image") {
  const sg::nn::Conv2d<> conv(16, 16, 7);
  const Threads threads(2);
  for (const Shape& shape : {Shape{64, 200, 200, 16}, Shape{1, 2000, 1000, 16}}) {
    CHECK(sg::plan(sg::sum(conv(sg::Tensor<>::zeros(shape)))).peak_bytes < 2 * shape.elements() * 4 + (9 << 20));
  }
}

TEST_CASE_TEMPLATE("an MBConv block streams whole, with the numbers of one that does not", T, float, Bf16) {
  const Threads threads(2);
  const auto trained = [](Index slab, const auto& save) {
    const Slabs slabs(slab);
    sg::seed(1);
    const examples::MbConv<T, Device> block(3, 2, 2);
    const ParameterOf<T> x(TensorOf<T>::randn({2, 5, 7, 3}));
    const TensorOf<T> loss = sg::sum(block(x) * wave<T>(0, {2, 3, 4, 2}));
    const sg::update::InBackward update{sg::Sgd{.lr = 0.1}};
    const sg::Plan plan = sg::plan(loss, save, update);
    const std::string chain =
        "conv2d -> moments -> batch_norm -> elementwise -> depthwise -> moments -> batch_norm -> elementwise -> conv2d";
    CHECK((printed(plan).find(chain) != std::string::npos) == (slab > 0));
    const Profile profile;
    sg::backward(loss, save, update);
    CHECK(profile.peak_bytes() == plan.peak_bytes);
    Values all = values_of(x);
    append_values(all, weights_of<T>(block));
    return all;
  };
  // Threads share each of five uneven slabs, and take three each of six even ones.
  for (const Index slab : {4, 3}) {
    const Values streamed = trained(slab, sg::save::Keep{});
    CHECK(relative_error(streamed, trained(0, sg::save::Keep{})) < (sizeof(T) == 2 ? 2e-2 : 1e-5));
    for_each_save_policy([&](const auto& save) { CHECK(trained(slab, save) == streamed); });
  }
}

TEST_CASE("pools join chains") {
  const Threads threads(2);
  const auto gradient = [](Index slab) {
    const Slabs slabs(slab);
    const Parameter w(wave<float>(1, {12, 2, 1, 1}));
    const Tensor wide = sg::max_pool2d(sg::conv2d(wave<float>(0, {3, 6, 5, 2}), w), 2);
    const Tensor loss = sg::sum(sg::sin(
        sg::linear(sg::avg_pool2d(wide, 2, {.padding = 1, .count_include_pad = false}), wave<float>(2, {2, 12}))));
    CHECK((printed(sg::plan(loss)).find("max_pool2d -> avg_pool2d") != std::string::npos) == (slab > 0));
    sg::backward(loss, sg::save::Recompute{});
    return values_of(w.grad());
  };
  for (const Index slab : {2, 5}) CHECK(relative_error(gradient(slab), gradient(0)) < 1e-5);
}

TEST_CASE("convnet is planned within 140 MiB under Recompute") {
  const Threads threads(2);
  const examples::ConvNet<> model;
  const auto loss = sg::cross_entropy(model(sg::Tensor<>::zeros({256, 784})), sg::Tensor<std::int64_t>::zeros({256}));
  CHECK(sg::plan(loss, sg::save::Recompute{}, sg::update::InBackward{sg::AdamW{}}).peak_bytes < 140 << 20);
}
