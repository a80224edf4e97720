#include <bit>

#include "support/support.hpp"

namespace {

using Brains = TensorOf<Bf16>;

/// The gradient of a weight of ones, under a loss that is built from it.
Values gradient_of_ones(const Shape& shape, const std::function<Brains(const ParameterOf<Bf16>&)>& loss) {
  const ParameterOf<Bf16> w(Brains::ones(shape));
  sg::backward(loss(w));
  return values_of(w.grad());
}

}  // namespace

TEST_CASE("a number rounds to the nearest bfloat16, a tie to the even one, and NaN stays NaN") {
  const std::vector<std::pair<std::uint32_t, std::uint16_t>> cases{
      {0x3F800000, 0x3F80}, {0x3F807FFF, 0x3F80}, {0x3F808000, 0x3F80}, {0x3F808001, 0x3F81},
      {0x3F818000, 0x3F82}, {0x80000000, 0x8000}, {0x7F7FFFFF, 0x7F80}, {0xFF800000, 0xFF80},
      {0x7FFFFFFF, 0x7FFF}, {0x7F800001, 0x7FC0}, {0x00018000, 0x0002}};
  for (const auto& [word, bits] : cases) {
    const auto value = std::bit_cast<float>(word);
    CHECK(Bf16(value).bits == bits);
    for (const Bf16 each : sg::cast<Bf16>(Tensor::from(std::vector(37, value), {37})).to_vector()) {
      CHECK((std::isnan(value) ? std::isnan(float{each}) : each.bits == bits));
    }
  }
  CHECK(std::numeric_limits<Bf16>::epsilon() == 0x1p-7F);
  CHECK(printed(Brains::from({1.5, 257, -2}, {3})) == "[1.5, 256, -2]");
  CHECK(sg::max(Brains::rand({5000})).item() < 1);
  CHECK(sg::to_eigen(Brains::full({2}, 3))(1) == 3.0F);
}

TEST_CASE("bfloat16 takes two bytes, but its sums and losses keep the precision of float") {
  const Brains ones = Brains::ones({1001});
  CHECK(sg::sum(ones).item() == 1001);
  CHECK(live_bytes() == 2002);
  CHECK((sg::sum(ones) + sg::mean(ones) * 0.1).item() == Approx(1001.1));
  CHECK(sg::backward(sg::cross_entropy(Brains::zeros({1, 1001}), Labels::zeros({1}))).item() == Approx(std::log(1001)));

  // They are rounded when they are stored, or meet a stored value.
  const Brains total = sg::reshape(sg::sum(ones), {1, 1});
  CHECK(total.to_vector()[0] == 1000);
  CHECK(ParameterOf<Bf16>(total).item() == 1000);
  CHECK(sg::to<Device>(total).item() == 1000);
  CHECK(sg::matmul(total, Brains::ones({1, 1})).item() == 1000);
  CHECK(values_of(sg::concat({total, Brains::ones({1, 1})}, 0)) == Values{1000, 1});
  CHECK(values_of(sg::sum(Brains::ones({2, 2}) * 3, 0)) == Values{6, 6});
}

// Added one at a time in bfloat16, ones stop at 256.
TEST_CASE("every long sum in a bfloat16 step is kept in float") {
  const Brains tall = Brains::ones({600, 2});
  CHECK(gradient_of_ones({2}, [&](auto& w) { return sg::sum(tall * w); }) == Values(2, 600));
  CHECK(gradient_of_ones({1, 2}, [&](auto& w) {
          return sg::sum(sg::matmul(sg::reshape(tall, {600, 2, 1}), sg::reshape(w, {1, 1, 2})));
        }) == Values(2, 1200));
  for (const Index slab : {0, 2}) {
    const Slabs slabs(slab);
    CHECK(gradient_of_ones({3, 1}, [](auto& w) { return sg::sum(sg::embedding(w, Labels::full({600}, 2))); }) ==
          Values{0, 0, 600});
  }
  const Slabs slabs(1);
  const Brains row = Brains::ones({1, 600});
  const auto chain = [&](auto& w) { return sg::sum(sg::linear(sg::relu(sg::linear(w, tall)), row)); };
  CHECK(gradient_of_ones({1, 2}, chain) == Values(2, 600));
  const Brains input = Brains::ones({1, 2});
  CHECK(chain(input).item() == 1200);
}

TEST_CASE("a large bfloat16 gradient that broadcasts is rounded once") {
  const Threads threads(2);
  const Brains terms = Brains::from({256, 1, 1, 1, 1}, {5, 1, 1});
  const ParameterOf<Bf16> scales(terms);
  CHECK(gradient_of_ones({3, 17'000}, [&](auto& w) { return sg::sum(w * scales); }) == Values(51'000, 260));
  CHECK(values_of(scales.grad()) == Values(5, Bf16(51'000)));
}

TEST_CASE("a confident row's label keeps its small gradient in bfloat16") {
  const ParameterOf<Bf16> logits(Brains::from({7, 0}, {2}) * Brains::ones({51, 1}));
  const double each = 1 / (1 + std::exp(7.0)) / 51;
  for (const int pass : {1, 2}) {
    sg::backward(sg::cross_entropy(logits, Labels::zeros({51})));
    CHECK(relative_error(values_of(sg::slice(logits.grad(), 0, 0, 1)), {-pass * each, pass * each}) < 0.01);
  }
}

TEST_CASE("GELU in bfloat16 takes its limits") {
  const ParameterOf<Bf16> x(Brains::from({-1e20, -14, 11, 1e20}, {4}));
  for (const Brains& y : {Brains(sg::gelu(x)), Brains(sg::gelu_tanh(x))}) {
    sg::clear_grad(x);
    sg::backward(sg::sum(y));
    CHECK_CLOSE(y, 4e-3, ({0, 0, 11, 1e20}));
    CHECK_CLOSE(x.grad(), 1e-6, ({0, 0, 1, 1}));
  }
}

TEST_CASE("changes far below the spacing of bfloat16 add up, because they round stochastically") {
  const ParameterOf<Bf16> w(Brains::ones({2000}));
  const ParameterOf<Bf16> average(Brains::ones({2000}));
  const ParameterOf<Bf16> goal(Brains::full({2000}, 2));
  BatchNorm<Bf16> norm(2000, {.momentum = 0.001});
  for (int step = 0; step < 50; ++step) {
    sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 0.0005}});
    sg::clear_state(w);  // It must not restart the noise.
    sg::copy_weights(goal, average, 0.001);
    sg::compute(norm(Brains::ones({2, 2000})));
  }
  CHECK(sg::mean(w).item() == Approx(1 - 50 * 0.0005).epsilon(5e-4));
  CHECK(sg::mean(average).item() == Approx(2 - std::pow(0.999, 50)).epsilon(1e-3));
  CHECK(sg::mean(norm.running_var).item() == Approx(std::pow(0.999, 50)).epsilon(1e-3));
}

TEST_CASE("a bfloat16 step has the planned peak, and the same bits under every save policy") {
  const Slabs slabs(16);
  Values first;
  for_each_save_policy([&](const auto& save) {
    sg::seed(2);
    const examples::ResidualMlp<Bf16, Device> model(2, 64, 80);
    const Brains x = sg::to<Device>(Brains::randn({5, 64}));
    const sg::update::InBackward update{sg::AdamW8bit{}};
    for (int step = 0; step < 2; ++step) {
      const Brains loss = sg::mse(model(x), x * 2);
      const std::size_t planned = sg::plan(loss, save, update).peak_bytes;
      const Profile profile;
      sg::backward(loss, save, update);
      CHECK(profile.peak_bytes() == planned);
    }
    const Values result = values_of(model(x));
    if (first.empty()) first = result;
    CHECK(result == first);
  });
}

TEST_CASE("many micro-batches add up in bfloat16 on average, and in float exactly") {
  const Brains row = Brains::full({1, 8}, 0x1p-9);
  for (const bool in_float : {false, true}) {
    sg::seed(0);
    const ParameterOf<Bf16> w(Brains::ones({8, 8}));
    const auto update = in_float ? sg::update::Accumulate{}.in_float() : sg::update::Accumulate{};
    for (int i = 0; i < 512; ++i) sg::backward(sg::sum(sg::linear(row, w)), sg::save::Keep{}, update);
    CHECK(live_bytes(Category::Gradient) == (in_float ? 256 : 128));
    CHECK(relative_error(values_of(w.grad()), Values(64, 1)) <= (in_float ? 0 : 0.03));
    CHECK(sg::mean(w.grad()).item() == Approx(1).epsilon(0.002));
    CHECK(sg::clip_grad_norm(w, 4) == Approx(8).epsilon(0.003));
    sg::step(w, sg::Sgd{.lr = 1});
    CHECK(sg::mean(w).item() == Approx(0.5).epsilon(0.002));
    CHECK(live_bytes(Category::Gradient) == 0);
  }
}

TEST_CASE("a bfloat16 weight or value that is read 512 times gets all of its gradient") {
  const auto read_often = [](const auto& x) {
    Brains total = Brains::zeros({});
    for (int i = 0; i < 512; ++i) total += sg::sum(x);
    return total;
  };
  CHECK(relative_error(gradient_of_ones({9}, read_often), Values(9, 512)) < 0.02);
  CHECK(relative_error(gradient_of_ones({9}, [&](auto& w) { return read_often(Brains(w * 2)); }), Values(9, 1024)) <
        0.02);

  const ParameterOf<Bf16> w(Brains::ones({1}));
  sg::backward(read_often(w) + w, sg::save::Keep{}, sg::update::Accumulate{}.in_float());
  CHECK(w.grad().item() == 513);
}

TEST_CASE("a running total of bfloat16 losses keeps the precision of float") {
  Brains total = Brains::zeros({});
  Brains by_column = Brains::zeros({2});
  Brains spread = Brains::zeros({2});
  const Brains weight = Brains::from({1}, {});
  for (int i = 0; i < 301; ++i) {
    total += sg::sum(Brains::ones({1})) * weight;
    by_column += sg::sum(Brains::ones({1, 2}), 0);
    spread += sg::sum(Brains::ones({1}));
  }
  CHECK(total.item() == 301);
  CHECK(sg::mean(by_column).item() == 301);
  CHECK(sg::mean(spread).item() == 301);

  // Activations do not turn into float by meeting a sum.
  const Brains x = Brains::from({256, 256}, {2}) + sg::sum(Brains::ones({1, 2}), 0);
  CHECK(sg::mean(x).item() == 256);
}

TEST_CASE("two bfloat16 tensors round with independent noise, and a seed repeats both") {
  const auto step = [] {
    const ParameterOf<Bf16> w(Brains::ones({2000}));
    sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 0x1p-9}});
    return values_of(w);
  };
  sg::seed(0);
  const Values first = step();
  const Values second = step();
  int agreeing = 0;
  for (int i = 0; i < 2000; ++i) agreeing += first[i] == second[i] ? 1 : 0;
  CHECK(std::abs(agreeing - 1000) < 100);  // Each rounds down with probability 1 / 2.
  sg::seed(0);
  CHECK(step() == first);
  CHECK(step() == second);
}
