#include "support/support.hpp"

using sg::save::Keep;
using sg::update::InBackward;

namespace {

/// It reads the views itself, so no kernel of the library's sees its update.
struct DescentByHand {
  static constexpr std::string_view name = "DescentByHand";
  static std::vector<sg::RuleState> state(const Shape& /*shape*/) { return {}; }

  template <class T, class D>
  void apply(const sg::RuleCall<T, D>& call) const {
    std::vector<T> weights = downloaded(call.weight.data(), call.weight.size());
    const std::vector<T> gradients = downloaded(call.gradient.data(), call.gradient.size());
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= gradients[i];
    Backend::upload(weights.data(), call.weight.data(), weights.size() * sizeof(T));
  }
};

bool all_finite(const Values& values) {
  return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

bool state_is_finite(const sg::ParameterHandle& parameter) {
  for (const auto& state : sg::detail::Access::impl(parameter)->state.buffers) {
    if (state.type != sg::detail::Type::Float) continue;
    const std::vector<float> values = downloaded(state.buffer.as<float>(), state.shape.elements());
    if (!all_finite({values.begin(), values.end()})) return false;
  }
  return true;
}

/// The root of its one weight at 0 has an infinite slope.
template <class T>
struct Roots {
  static constexpr int zero = 100;
  ParameterOf<T> healthy{TensorOf<T>::ones({3})};
  ParameterOf<T> weight;

  Roots() {
    Values values(4096, 1);
    values[zero] = 0;
    weight = TensorOf<T>::from(values, {64, 64});
  }

  [[nodiscard]] TensorOf<T> loss() const { return sg::sum(sg::sqrt(weight)) + sg::sum(healthy); }

  void fields(auto&& visit) {
    visit("healthy", healthy);
    visit("weight", weight);
  }
};

}  // namespace

TEST_CASE_TEMPLATE("a gradient that is not finite reaches no weight and no state, and all else is updated", T, float,
                   Bf16) {
  const auto check = [](const auto& rule) {
    for (const bool stored : {false, true}) {
      INFO(std::string(rule.name), ", stored: ", stored);
      const Roots<T> model;
      const auto error = error_of<sg::NonFiniteError>([&] {
        stored ? (sg::backward(model.loss()), sg::step(model, rule))
               : (void)sg::backward(model.loss(), Keep{}, InBackward{sg::group(model, rule)});
      });
      CHECK(error.partial);
      CHECK(error.parameter == "weight");
      CHECK(std::string(error.what()).find("'weight' of shape [64, 64]") != std::string::npos);
      CHECK(std::string(error.what()).find("DetectAnomaly") != std::string::npos);
      const Values after = values_of(model.weight);
      CHECK(after[model.zero] == 0);
      CHECK(std::count_if(after.begin(), after.end(), [](double value) { return value > 0.4 && value < 0.99; }) ==
            4095);
      CHECK(values_of(model.healthy)[0] < 0.99);
      CHECK(state_is_finite(model.weight));
      CHECK(!model.weight.has_grad());

      sg::backward(sg::sum(model.weight), Keep{}, InBackward{rule});
      CHECK(all_finite(values_of(model.weight)));
      CHECK(values_of(model.weight)[model.zero] < 0);
    }
  };
  check(sg::Sgd{.lr = 0.1, .momentum = 0.9});
  check(sg::AdamW{.lr = 0.1});
  check(sg::AdamW8bit{.lr = 0.1});
  check(sg::Adafactor{.lr = 0.1});
  check(DescentByHand{});
}

TEST_CASE("the same elements are spared whether a gradient comes whole or in slabs") {
  const auto train = [](Index slab) {
    const Slabs slabs(slab);
    const Threads threads(2);
    sg::seed(0);
    const Linear<> layer(2, 32, {.bias = false});
    Values shifts(32, 1);
    shifts[21] = 0;
    const Values before = weights_of(layer);
    const Tensor y = layer(Tensor::ones({1, 2}));
    const Tensor loss = sg::sum(sg::sqrt(y - sg::detach(y) + vector_of(shifts)));
    CHECK(planned(loss, Keep{}, InBackward{sg::Sgd{}}).graph.chains.size() == (slab > 0 ? 1 : 0));
    CHECK_FAILS(NonFiniteError, "shape [32, 2]", sg::backward(loss, Keep{}, InBackward{sg::Sgd{.lr = 1}}));
    const Values after = weights_of(layer);
    for (int i = 0; i < 64; ++i) CHECK(after[i] == Approx(before[i] - (i / 2 == 21 ? 0 : 0.5)));
  };
  train(0);
  train(4);
}

TEST_CASE("a finite gradient that would overflow a rule's state is refused too") {
  const auto check = [](const auto& rule) {
    const Parameter w(Tensor::ones({4099}));
    Values slopes(4099, 1);
    slopes.back() = 1e30;
    CHECK_FAILS(NonFiniteError, "overflows its rule",
                sg::backward(sg::sum(w * vector_of(slopes)), Keep{}, InBackward{rule}));
    CHECK(values_of(w).back() == 1);
    CHECK(state_is_finite(w));
  };
  check(sg::Adam{});
  check(sg::AdamW8bit{});
  check(sg::Adafactor{});
}

TEST_CASE("healthy steps are not refused: a weight of minus infinity, a sum that overflows, or a short packet") {
  const Parameter mask(vector_of({0, -inf, 1}));
  sg::backward(sg::cross_entropy(mask, Labels::zeros({})), Keep{}, InBackward{sg::Sgd{.lr = 0.1}});
  CHECK(values_of(mask)[1] == -inf);

  const Parameter huge(scalar(3e38F));
  sg::backward((huge - sg::detach(huge)) * 3e38, Keep{}, InBackward{sg::Sgd{.lr = 0.5, .momentum = 0.5}});
  CHECK(huge.item() == Approx(1.5e38));

  // With no eps, lanes of zeros beyond the end would give 0 / 0.
  const Parameter w(Tensor::ones({3}));
  sg::backward(sg::sum(w), Keep{}, InBackward{sg::Adam{.lr = 0.5, .eps = 0}});
  CHECK_CLOSE(w, 1e-5, ({0.5, 0.5, 0.5}));
}

TEST_CASE("skip_non_finite counts the steps that would have thrown") {
  std::int64_t skipped = 0;
  const auto update = InBackward{sg::Sgd{.lr = 0.5}}.skip_non_finite(skipped);
  const Parameter w(vector_of({0, 1}));
  CHECK(sg::backward(sg::sum(sg::sqrt(w)), Keep{}, update).item() == 1);
  CHECK(skipped == 1);
  CHECK(values_of(w) == Values{0, 0.75});

  const Tensor doubled = w * 2;
  CHECK(sg::backward(sg::keeping(sg::sum(1 / w), doubled), Keep{}, update).item() == inf);
  CHECK(values_of(doubled) == Values{0, 1.5});
  CHECK(skipped == 2);

  sg::backward(sg::sum(sg::sqrt(w)));
  sg::backward(sg::sum(w), Keep{}, update.clip_norm(10));
  CHECK(skipped == 3);
  CHECK(values_of(w) == Values{0, 0.75});

  // The bad micro-batch went with its step.
  sg::backward(sg::sum(w), Keep{}, update.clip_norm(10));
  CHECK(skipped == 3);
  CHECK(values_of(w) == Values{-0.5, 0.25});
}

TEST_CASE("a norm that is not finite names its parameter, and changes nothing") {
  const Roots<float> model;
  const Values before = weights_of(model);
  const auto error =
      error_of<sg::NonFiniteError>([&] { sg::backward(model.loss(), Keep{}, InBackward{sg::Sgd{}}.clip_norm(1)); });
  CHECK(error.parameter == "weight");
  CHECK(!error.partial);
  CHECK(weights_of(model) == before);
}

TEST_CASE("running statistics leave out a moment that is not finite") {
  BatchNorm<> norm(2, {.momentum = 0.5});
  sg::compute(norm(Tensor::from(Values{not_a_number, 1, 0, 3}, {2, 2})));
  CHECK(values_of(norm.running_mean) == Values{0, 1});
  CHECK(values_of(norm.running_var) == Values{1, 1.5});
}

TEST_CASE_TEMPLATE("the norm of huge gradients is finite", T, float, double, Bf16) {
  const double unit = std::is_same_v<T, double> ? 0x1p700 : 0x1p100;
  const ParameterOf<T> w(TensorOf<T>::zeros({3}));
  const auto loss = [&] { return sg::sum(w * TensorOf<T>::from(Values{3 * unit, 1, 4 * unit}, {3})); };
  sg::backward(loss());
  CHECK(sg::clip_grad_norm(w, 5) == 5 * unit);
  CHECK_CLOSE(w.grad(), 1e-6, ({3, 0, 4}));
  sg::clear_grad(w);
  sg::backward(loss(), Keep{}, InBackward{sg::Sgd{.lr = 1}}.clip_norm(5));
  CHECK_CLOSE(w, 1e-6, ({-3, 0, -4}));
}

TEST_CASE("clipping after a micro-batch gives the same bits under every policy") {
  const Slabs slabs(8);
  for (int seed = 0; seed < 12; ++seed) {
    const auto train = [&](const auto& save) {
      sg::seed(seed);
      const Linear<double> up(5, 32), down(32, 5);
      const auto x = TensorOf<double>::randn({7, 5});
      sg::backward(sg::mse(down(sg::gelu(up(x))), x), save);
      sg::backward(sg::mse(down(sg::gelu(up(x))), x), save, InBackward{sg::Sgd{.lr = 1}}.clip_norm(0.01));
      return values_of(up.weight);
    };
    CHECK(train(Keep{}) == train(RedoAll{}));
  }
}

TEST_CASE("rounding does not make the largest bfloat16 weight infinite") {
  const Bf16 largest = std::numeric_limits<Bf16>::max();
  const ParameterOf<Bf16> w(TensorOf<Bf16>::full({64}, largest));

  sg::backward(sg::sum(w * -1e-2), Keep{}, InBackward{sg::Sgd{.lr = 1e38}});
  CHECK(values_of(w) == Values(64, largest));
}

#ifndef SLIMGRAD_CUDA
namespace {

struct SignRule {
  static constexpr std::string_view name = "SignRule";
  static std::vector<sg::RuleState> state(const Shape& /*shape*/) { return {}; }
  static void apply(const sg::RuleCall<float>& call) {
    for (Index i = 0; i < call.weight.size(); ++i)
      call.store(call.weight(i) - call.gradient(i) / std::abs(call.gradient(i)), i);
  }
};

}  // namespace

TEST_CASE("a rule of the user's cannot store a NaN") {
  const Parameter w(vector_of({0, 1, 4}));
  CHECK_FAILS(NonFiniteError, "a gradient of 0", sg::backward(sg::sum(sg::sqrt(w)), Keep{}, InBackward{SignRule{}}));
  CHECK(values_of(w) == Values{0, 0, 3});
}
#endif
