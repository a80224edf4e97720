#include "support/random_graph.hpp"
#include "support/reference.hpp"

namespace {

using Doubles = TensorOf<double>;

/// Rounds to 0 or 1, and passes the gradient of x^3 straight through.
struct Stepped {
  template <sg::Lane V>
  SLIMGRAD_FN V value(V x) const {
    return where(x > 0 && !(x == 7), V(1), V{});
  }

  template <sg::Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return 3 * x * x;
  }
};

/// Its slope is written with its value.
struct Gaussian {
  double width;

  template <sg::Lane V>
  SLIMGRAD_FN V value(V x) const {
    return exp(-x * x / V(width));
  }

  template <sg::Lane V>
  SLIMGRAD_FN V slope(V x, V y) const {
    return V(-2 / width) * x * y;
  }
};

struct OwnCube {
  static constexpr std::string_view name = "cube";

  float factor = 3;
  bool assigns = false;

  static Shape shape(const Shape& x) { return x; }

  static void forward(const sg::OpCall<float>& call) {
    for (Index i = 0; i < call.output().size(); ++i) call.output()(i) = std::pow(call.input(0)(i), 3.0F);
  }

  void backward(const sg::OpCall<float>& call) const {
    for (Index i = 0; i < call.output().size(); ++i) {
      float& to = call.input_gradient(0)(i);
      to = (assigns ? 0 : to) + factor * call.input(0)(i) * call.input(0)(i) * call.output_gradient()(i);
    }
  }
};

/// The sum of the products of each gradient with its direction.
Doubles along(const std::vector<Doubles>& gradients, const std::vector<Doubles>& directions) {
  Doubles total = Doubles::zeros({});
  for (std::size_t i = 0; i < gradients.size(); ++i) total += sg::sum(gradients[i] * directions[i]);
  return total;
}

}  // namespace

TEST_CASE("grad takes a Tensor, a Parameter, several of them and a cotangent, and computes nothing") {
  const Tensor x = vector_of({1, 2, 3});
  const Parameter w(vector_of({4, 5, 6}));
  const Tensor y = x * x * w;
  const std::size_t before = live_bytes();
  const Tensor of_x = sg::grad(y, x);
  const auto both = sg::grad(y, {x, w}, vector_of({1, 0, -1}) * 2);
  CHECK(live_bytes() == before + 3 * sizeof(float));
  CHECK_CLOSE(of_x, 0, ({8, 20, 36}));
  CHECK_CLOSE(both[0], 0, ({16, 0, -72}));
  CHECK_CLOSE(both[1], 0, ({2, 0, -18}));
  CHECK_CLOSE(sg::grad(y, sg::parameters(w))[0], 0, ({1, 4, 9}));
  CHECK_CLOSE(sg::grad(x, x), 0, ({1, 1, 1}));
  CHECK_CLOSE(sg::grad(x + 1, x, x), 0, ({1, 2, 3}));
  CHECK_CLOSE(sg::grad(sg::cast<double>(y) * 0.5, x), 0, ({4, 10, 18}));
  CHECK(!w.has_grad());
  const Tensor empty = Tensor::zeros({0, 2});
  CHECK(values_of(sg::grad(sg::grad(sg::softmax(empty * empty), empty), empty)).empty());
}

TEST_CASE("x may be a value in the middle, and a view stands for the elements that it shows") {
  const Tensor points = Tensor::from({1, 2, 3, 4}, {2, 2});
  const Tensor middle = points * 3;
  const Tensor y = middle * middle + points;
  const auto both = sg::grad(y, {points, middle});
  CHECK_CLOSE(both[0], 0, ({19, 37, 55, 73}));
  CHECK_CLOSE(both[1], 0, ({6, 12, 18, 24}));
  CHECK_CLOSE(sg::grad(y, sg::slice(points, 1, 1, 2)), 0, ({37, 73}));
  CHECK_CLOSE(sg::grad(y, sg::transpose(middle, 0, 1)), 0, ({6, 18, 12, 24}));
  CHECK_CLOSE(sg::grad(sg::slice(y, 0, 1, 2), middle), 0, ({0, 0, 18, 24}));
}

TEST_CASE("detach stops grad, whatever it is given") {
  const Tensor data = vector_of({2});
  for (const Tensor& x : {data, sg::detach(data), sg::detach(data * 1), Tensor::full({1}, 2)}) {
    CHECK_CLOSE(sg::grad(x * sg::detach(x), x), 0, ({2}));
    CHECK_CLOSE(sg::detach(x), 0, ({2}));
    CHECK_FAILS(ValueError, "y does not depend on x", sg::grad(sg::detach(x) * 2, x));
  }
}

TEST_CASE("grad refuses what would give a wrong answer") {
  const Tensor x = vector_of({1, 2, 3});
  CHECK_FAILS(ValueError, "does not depend on x number 1 (shape [2])", sg::grad(x * 2, {x, vector_of({1, 2})}));
  CHECK_FAILS(ShapeError, "the cotangent has shape [1] but y has [3]", sg::grad(x * 2, x, vector_of({1})));
  const Tensor log_p = sg::log_softmax(x);
  CHECK_FAILS(ValueError, "go straight to its logits", sg::grad(sg::entropy(log_p) + sg::sum(log_p), log_p));
  CHECK_FAILS(ValueError, "id 3 is out of range", sg::grad(sg::gather(x, 0, Labels::from({3}, {1})), x).to_vector());
  Tensor state = x;
  for (int i = 0; i < 10; ++i) sg::compute(state = state * 2);
  CHECK_FAILS(StaleError, "no recipe any more", sg::grad(state + x, x));
  Parameter w(x);
  const Tensor gradient = sg::grad(w * w, w);
  w.assign(x * 2);
  CHECK_FAILS(StaleError, "has changed", gradient.to_vector());
}

TEST_CASE("derivatives of any order, down to those that are 0") {
  const Doubles x = Doubles::from({-1.5, 0, 2}, {3});
  Doubles power = x * x * x;
  for (const Values& expected : {Values{6.75, 0, 12}, {-9, 0, 12}, {6, 6, 6}, {0, 0, 0}, {0, 0, 0}})
    CHECK_CLOSE((power = sg::grad(power, x)), 1e-14, (expected));
  Doubles wave = sg::sin(x * 2);
  for (int order = 0; order < 8; ++order) wave = sg::grad(wave, x);
  CHECK_CLOSE(wave, 1e-12, (values_of(sg::sin(x * 2) * 256)));
}

TEST_CASE("a function of your own is differentiated through its slope") {
  const Doubles x = Doubles::from({-1, 0.5, 2}, {3});
  const Doubles step = sg::elementwise(Stepped{}, x) * x;
  CHECK_CLOSE(sg::grad(step, x), 0, ({-3, 1.375, 25}));
  CHECK_CLOSE(sg::grad(sg::grad(step, x), x), 0, ({12, 3, 48}));
  const Doubles bell = sg::elementwise(Gaussian{2}, x);
  CHECK_CLOSE(sg::grad(sg::grad(sg::grad(bell, x), x), x), 1e-14, (values_of((3 * x - x * x * x) * bell)));
}

TEST_CASE("the gradient of an expression is one kernel, which stores nothing") {
  const Tensor x = Tensor::randn({1000});
  const Tensor w = Tensor::randn({1000});
  sg::compute(x, w);
  const Tensor second = sg::grad(sg::grad(sg::sum(sg::gelu(x * w) * sg::sin(x)), x), x);
  const std::size_t before = live_bytes();
  const Profile profile;
  sg::compute(second);
  CHECK(profile.peak_bytes() == before + 1000 * sizeof(float));
}

TEST_CASE("a branch that is not taken stays out of every derivative") {
  const Doubles x = Doubles::from({-4, 0, 4}, {3});
  const Doubles first = sg::grad(sg::where(x > 0, sg::sqrt(x), x * x), x);
  CHECK_CLOSE(first, 0, ({-8, 0, 0.25}));
  CHECK_CLOSE(sg::grad(first, x), 0, ({2, 2, -1.0 / 32}));
  const Tensor large = vector_of({-200, -88, -12, 200});
  for (const Tensor& y :
       {Tensor(sg::softplus(large)), Tensor(sg::gelu_tanh(large)), Tensor(sg::swish(large)), Tensor(sg::mish(large))})
    CHECK_CLOSE(sg::grad(sg::grad(sg::grad(y, large), large), large), 1e-4, ({0, 0, 0, 0}));
  const Doubles logits = x + Doubles::from({0, -inf, 0}, {3});
  const Doubles slopes = sg::grad(sg::entropy(logits) + sg::kl_div(x, logits), x);
  for (const double each : values_of(sg::grad(slopes * slopes, x))) CHECK(std::isfinite(each));
}

TEST_CASE("an op of your own has a first derivative, and says that it has no second") {
  const Parameter x(vector_of({1, 2}));
  const Tensor first = sg::grad(host_op(OwnCube{}, x), x);
  CHECK_CLOSE(first, 0, ({3, 12}));
  CHECK_FAILS(ValueError, "cube: it has no second derivative", sg::grad(first, x));
  CHECK_FAILS(ValueError, "cube: it has no second derivative", sg::backward(sg::sum(first)));
  sg::backward(sg::sum(sg::detach(first) * x));
  CHECK_CLOSE(x.grad(), 0, ({3, 12}));
}

TEST_CASE("a loop may read its loss and its x in every round, in flat memory") {
  Doubles x = Doubles::from({3}, {1});
  std::size_t early = 0;
  for (int i = 0; i < 40; ++i) {
    const Doubles y = x * x - Doubles::from({2}, {1});
    CHECK(y.item() > -1);
    sg::compute(x = x - y / sg::grad(y, x));
    if (i == 20) early = live_bytes();
    if (i > 20) CHECK(live_bytes() == early);
  }
  CHECK(x.item() == Approx(std::numbers::sqrt2));
}

TEST_CASE("grad gives the gradients that a native kernel leaves out") {
  const Tensor q = Tensor::randn({1, 20, 2, 8});
  const Tensor images = Tensor::randn({2, 8, 8, 16});
  const Tensor filters = Tensor::randn({16, 16, 3, 3});
  const auto check = [](const Tensor& x, const auto& f) {
    const Parameter leaf(x);
    sg::backward(sg::sum(sg::sin(f(Tensor(leaf)))));
    CHECK(relative_error(values_of(sg::grad(sg::sin(f(x)), x)), values_of(leaf.grad())) < 1e-3);
  };
  check(Tensor::randn({20, 20}), [&](const Tensor& bias) { return sg::attention(q, q, q, {.bias = bias}, {}); });
  check(images, [&](const Tensor& x) { return sg::conv2d(x, filters, {.padding = 1}); });
  check(filters, [&](const Tensor& w) { return sg::conv2d(images, w, {.padding = 1}); });
}

TEST_CASE("a long run of gradients is built and freed without recursion") {
  const Labels ids = Labels::from({1, 0}, {2});
  Tensor x = vector_of({1, 2});
  for (int i = 0; i < 20'000; ++i) x = sg::grad(sg::gather(x, 0, ids), x, x);
  if (!simulated) CHECK_CLOSE(x, 0, ({1, 2}));
  CHECK(x.shape() == Shape{2});
}

TEST_CASE("on random graphs the second and third derivatives match finite differences of the one before") {
  for (unsigned seed = 0; seed < trials(40); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    RandomGraph<double> model(seed, 5, 12);
    model.attends = false;
    sg::backward(model.loss());
    std::vector<sg::ParameterHandle> used;
    std::vector<Doubles> start;
    std::vector<Doubles> directions;
    std::vector<Doubles> stored;
    for (const sg::ParameterHandle& parameter : sg::parameters(model)) {
      if (!parameter.has_grad()) continue;
      used.push_back(parameter);
      start.push_back(sg::to<Device>(parameter.as<double, Device>()));
      directions.emplace_back(Doubles::randn(parameter.shape()) * 0.1);
      stored.push_back(parameter.as<double, Device>().grad());
    }
    const auto derivative = [&](int order, double distance) {
      for (std::size_t i = 0; i < used.size(); ++i) used[i].assign(start[i] + directions[i] * distance);
      Doubles result = model.loss();
      for (int i = 0; i < order; ++i) result = along(sg::grad(result, used), directions);
      return result.item();
    };
    CHECK(derivative(1, 0) == Approx(along(stored, directions).item()).epsilon(1e-10));
    for (int order = 2; order <= (seed % 4 == 0 ? 3 : 2); ++order) {
      constexpr double step = 1e-6;
      const double measured = (derivative(order - 1, step) - derivative(order - 1, -step)) / (2 * step);
      CHECK(derivative(order, 0) == Approx(measured).epsilon(1e-5));
    }
  }
}

TEST_CASE_TEMPLATE("a gradient penalty has the same bits under every save policy, and an exact plan", T, float, Bf16) {
  for (unsigned seed = 0; seed < trials(10); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    std::optional<Values> first;
    for_each_save_policy([&](const auto& save) {
      RandomGraph<T> model(seed, 5, 12);
      model.attends = false;
      const TensorOf<T> loss = model.loss();
      const TensorOf<T> slope = sg::grad(loss, model.layers[3].weight);
      const TensorOf<T> total = loss + sg::sum(slope * slope);
      const sg::update::InBackward update{sg::Sgd{.lr = 0.01}};
      const std::size_t planned = sg::plan(total, save, update).peak_bytes;
      const Profile profile({.max_events = 1});
      sg::backward(total, save, update);
      CHECK(profile.peak_bytes() == planned);
      if (!first) first = weights_of<T>(model);
      CHECK(weights_of<T>(model) == *first);
    });
  }
}

TEST_CASE("check_gradient accepts right gradients, and names the element of a wrong one") {
  const Tensor x = vector_of({0, -2});
  sg::check_gradient([](const Tensor& a) { return host_op(OwnCube{}, a); }, x);
  CHECK_FAILS(
      ValueError, "element 1 of input 1, which is -2",
      sg::check_gradient([](const Tensor& a, const Tensor& b) { return a * 2 + host_op(OwnCube{2}, b); }, x, x));
  CHECK_FAILS(ValueError, "it must add to each gradient",
              sg::check_gradient([](const Tensor& a) { return host_op(OwnCube{3, true}, a); }, x));
  const Linear<double> layer(3, 2);
  const auto penalty = [&](const Doubles& table, const Labels& ids) {
    const Doubles y = sg::dropout(sg::tanh(layer(sg::embedding(table, ids))), 0.5);
    return sg::grad(y * y, table);
  };
  sg::check_gradient(penalty, Doubles::randn({4, 3}), Labels::from({3, 0, 3}, {3}));
  CHECK(!layer.weight.has_grad());
  CHECK_FAILS(ValueError, "finite differences give 0",
              sg::check_gradient([](const Doubles& a) { return sg::elementwise(Stepped{}, a); }, Doubles::ones({1})));
}
