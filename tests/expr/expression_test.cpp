#include "support/support.hpp"

namespace {

using Activation = std::function<Tensor(const Tensor&)>;

/// The slope at each point. The loss is clamped only after the fact, so infinite values do not stop backward.
struct Probe {
  static Shape shape(const Shape& /*input*/) { return {}; }
  static void forward(const sg::OpCall<float>& call) { call.output()() = 0; }

  static void backward(const sg::OpCall<float>& call) {
    for (Index i = 0; i < call.input(0).size(); ++i) call.input_gradient(0)(i) += 1;
  }
};

Tensor slopes(const Activation& function, const Values& points) {
  const Parameter x(vector_of(points));
  sg::backward(host_op(Probe{}, function(x)));
  return x.grad();
}

void check_at(const Activation& function, const Values& points, const Values& values, const Values& gradients) {
  CHECK_CLOSE(function(vector_of(points)), 1e-6, (values));
  CHECK_CLOSE(slopes(function, points), 1e-6, (gradients));
}

#define ACTIVATION(name) Activation([](const Tensor& x) { return sg::name(x); })

auto square_of_local(const Tensor& x) {
  const Tensor t = x + 1;
  return t * t;
}

}  // namespace

TEST_CASE("activations take their limits at infinity, and pass NaN on") {
  for (const Activation& function : {ACTIVATION(swish), ACTIVATION(mish), ACTIVATION(gelu), ACTIVATION(gelu_tanh),
                                     ACTIVATION(hard_swish), ACTIVATION(relu), ACTIVATION(softplus)}) {
    check_at(function, {-inf, -1e30, -1e20, -200, 200, 1e20, 1e30, inf}, {0, 0, 0, 0, 200, 1e20, 1e30, inf},
             {0, 0, 0, 0, 1, 1, 1, 1});
    CHECK(std::isnan(function(vector_of({not_a_number})).item()));
  }
  check_at(ACTIVATION(gelu_tanh), {-14, 11}, {0, 11}, {0, 1});
  check_at(ACTIVATION(gelu), {-14, 11}, {0, 11}, {0, 1});
  check_at(ACTIVATION(softplus), {0}, {std::numbers::ln2}, {0.5});
  check_at(ACTIVATION(sigmoid), {-inf, -200, 200, inf, not_a_number}, {0, 0, 1, 1, not_a_number},
           {0, 0, 0, 0, not_a_number});
  check_at(ACTIVATION(tanh), {-inf, inf, not_a_number}, {-1, 1, not_a_number}, {0, 0, not_a_number});
  check_at(ACTIVATION(elu), {-inf, inf}, {-1, inf}, {0, 1});
  check_at(ACTIVATION(leaky_relu), {-inf, inf}, {-inf, inf}, {0.01, 1});
  CHECK(slopes(ACTIVATION(sigmoid), {-200, 200}).to_vector() == std::vector{0.F, 0.F});
}

TEST_CASE("the SIMD body and the tail give the same bits at special points") {
  CHECK(slopes(ACTIVATION(swish), {0}).item() == 0.5F);
  for (const Activation& function : {ACTIVATION(swish), ACTIVATION(mish), ACTIVATION(gelu), ACTIVATION(gelu_tanh),
                                     ACTIVATION(hard_swish), ACTIVATION(relu), ACTIVATION(leaky_relu), ACTIVATION(elu),
                                     ACTIVATION(softplus), ACTIVATION(abs), ACTIVATION(sigmoid), ACTIVATION(tanh)}) {
    for (const double point : {0.0, -3.0, 3.0, 0.7}) {
      const float alone = slopes(function, {point}).item();
      bool same = true;
      for (int length = 1; length <= 67; ++length) {
        same = same && slopes(function, Values(length, point)).to_vector() == std::vector(length, alone);
      }
      CHECK(same);
    }
  }
}

TEST_CASE("an unselected branch is harmless") {
  const Values points{-1, 0, 4};
  CHECK_CLOSE(slopes([](const Tensor& x) { return sg::where(x > 0, sg::sqrt(x), 2 * x); }, points), 0, {2, 2, 0.25});
  CHECK_CLOSE(slopes([](const Tensor& x) { return sg::where(x > 0, Tensor(sg::sqrt(x)), 2 * x); }, points), 0,
              {2, 2, 0.25});
  CHECK_CLOSE(slopes([](const Tensor& x) { return sg::sqrt(sg::relu(x)); }, points), 0, {0, 0, 0.25});
}

TEST_CASE("minimum, maximum and clamp pass NaN on from either side") {
  const Tensor a = vector_of({not_a_number, 1, 1});
  const Tensor b = vector_of({2, not_a_number, 2});
  CHECK_CLOSE(sg::maximum(a, b), 0, {not_a_number, not_a_number, 2});
  CHECK_CLOSE(sg::minimum(a, b), 0, {not_a_number, not_a_number, 1});
  CHECK_CLOSE(sg::clamp(a, -1, 0), 0, {not_a_number, 0, 0});
}

TEST_CASE("an expression owns its operands") {
  const Parameter x(scalar(2));
  const auto y = square_of_local(x);
  CHECK(y.item() == 9);
  sg::backward(y);
  CHECK(x.grad().item() == 6);
}

TEST_CASE("shapes that do not broadcast throw on that line, and both are printed") {
  CHECK_FAILS(ShapeError, "add: shapes [2, 3] and [2, 4]", Tensor::ones({2, 3}) + Tensor::ones({2, 4}));
}

TEST_CASE("any composition saves only its operands, and equal operands share one value and one gradient") {
  constexpr std::size_t value = sizeof(float) * 64 * 100;
  const Linear<> up(3, 100);
  const Tensor x = Tensor::randn({64, 3});
  const auto check = [&](const auto& function, std::size_t saved) {
    const Profile profile;
    sg::backward(sg::sum(function(up(x))));
    CHECK(profile.bytes_after_forward(Category::Activation) == saved + sizeof(float));
    CHECK(profile.peak_bytes(Category::Activation) == value + sizeof(float));
    CHECK(profile.peak_bytes(Category::AutogradDetail) == value + sizeof(float));
  };
  check([](const Tensor& z) { return z * sg::sigmoid(z); }, value);
  check([](const Tensor& z) { return z * sg::tanh(sg::log1p(sg::exp(z))) + sg::sin(z) / (2 + sg::cos(z)); }, value);
  check([](const Tensor& z) { return 3 * z - z / 2 + 1; }, 0);
}

TEST_CASE("a reduction or a loss consumes an expression without storing it") {
  const Tensor a = Tensor::randn({100, 1});
  const Tensor b = Tensor::randn({100});
  const Profile profile;
  sg::compute(sg::sum(a * b), sg::mean(a * b), sg::max(a * b), sg::mse(a * b, a + b));
  CHECK(profile.peak_bytes(Category::Activation) == 4 * sizeof(float));
}

TEST_CASE("a tree that outgrows the limit becomes a Tensor by itself") {
  const Tensor x = Tensor::ones({3});
  const auto twice = [](const auto& e) { return e + e; };
  const auto large = twice(twice(twice(twice(twice(twice(x))))));
  CHECK(large.leaves.size() <= sg::detail::max_leaves);
  CHECK_CLOSE(large, 0, {64, 64, 64});
}

TEST_CASE("integer tensors have exact arithmetic and comparisons") {
  constexpr std::int64_t big = (std::int64_t{1} << 60) + 1;
  const Labels a = Labels::from({1, -2, big}, {3});
  CHECK((2 * a - 1).to_vector() == std::vector<std::int64_t>{1, -5, 2 * big - 1});
  CHECK(sg::sum(a == Labels::full({3}, big)).item() == 1);
  CHECK(sg::max(sg::where(a < 2, sg::abs(a), 0)).item() == 2);
}

TEST_CASE("compound assignment renames, and leaves copies alone") {
  Tensor total = scalar(1);
  const Tensor before = total;
  total += scalar(5);
  total *= 4;
  total -= total / 2;
  total /= 3;
  CHECK(total.item() == 4);
  CHECK(before.item() == 1);
}

TEST_CASE("nothing is written over an operand that broadcasts, however large") {
  constexpr Index n = 20'000;
  CHECK_CLOSE(sg::sum(Tensor(Tensor::ones({n}) + 1) * Tensor::ones({3, n}), 0), 0, (n, 6));
  for_each_save_policy([](const auto& save) {
    const Parameter w(Tensor::ones({n}));
    const Parameter x(Tensor::ones({3, n}));
    sg::backward(sg::sum(x * Tensor(w * 2)), save);
    CHECK_CLOSE(x.grad(), 0, (3 * n, 2));
    const Parameter y(Tensor::ones({n, 4}));
    sg::backward(sg::sum(y / sg::sum(y, 1, {.keepdim = true})), save);
    CHECK_CLOSE(y.grad(), 0, (4 * n, 0));
  });
}

TEST_CASE("a mask of ids chooses between float tensors") {
  CHECK_CLOSE(sg::where(Labels::from({0, 7}, {2}) == 0, 0.5, vector_of({3, 4})), 0, {0.5, 4});
}
