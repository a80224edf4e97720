#include "support/reference.hpp"

namespace {

template <class T, class Rule>
void check_rule(const std::string& name, const Rule& rule, const std::string& group = "rules") {
  INFO(group, " ", name);
  for_each_policy_pair([&](auto train) {
    const ParameterOf<T> w(reference_tensor<T>(group, "start"));
    for (int step = 1; step <= 5; ++step) train(sg::sum(sg::sin(w * step) * w), w, rule);
    CHECK_CLOSE(w, (std::is_same_v<T, float> ? 2e-4 : 1e-9), (reference(group, name).values));
  });
}

/// Keeps one number for each parameter, and works on the views.
struct CountingRule {
  static constexpr std::string_view name = "CountingRule";

  static std::vector<sg::RuleState> state(const Shape& /*shape*/) { return {{"total", {}}}; }

  template <class T>
  void apply(const sg::RuleCall<T>& call) const {
    call.state[0]() += call.gradient();
    call.weight() = call.state[0]() + static_cast<T>(100 * call.step);
  }
};

/// Takes a little off each weight of a vector. It is written for bfloat16 only if `TakesBfloat16`.
template <bool TakesBfloat16>
struct NudgeRule {
  static constexpr std::string_view name = "NudgeRule";

  static std::vector<sg::RuleState> state(const Shape& /*shape*/) { return {}; }

  template <class T>
    requires TakesBfloat16 || std::floating_point<T>
  void apply(const sg::RuleCall<T>& call) const {
    for (Index i = 0; i < call.weight.size(); ++i) call.store(call.weight(i) - 0.001F, i);
  }
};

}  // namespace

TEST_CASE_TEMPLATE("rules agree with PyTorch", T, float, double) {
  check_rule<T>("sgd", sg::Sgd{.lr = 0.1});
  check_rule<T>("sgd_momentum", sg::Sgd{.lr = 0.1, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.05});
  check_rule<T>("sgd_nesterov",
                sg::Sgd{.lr = 0.1, .momentum = 0.8, .weight_decay = 0.05, .nesterov = true, .maximize = true});
  check_rule<T>("adam", sg::Adam{});
  check_rule<T>("adam_options", sg::Adam{.lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3, .weight_decay = 0.2});
  check_rule<T>("adamw", sg::AdamW{});
  check_rule<T>("adamw_options", sg::AdamW{.lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3, .weight_decay = 0.2});
}

TEST_CASE_TEMPLATE("Adafactor agrees with PyTorch on scalars, vectors, matrices and stacks of them", T, float, double) {
  const sg::Adafactor unusual{
      .lr = 0.6, .beta2_decay = -0.5, .eps1 = 0.05, .eps2 = 0.12, .d = 1.1, .weight_decay = 0.1, .maximize = true};
  for (const std::string rank : {"0", "1", "2", "3"}) {
    check_rule<T>("usual", sg::Adafactor{}, "adafactor" + rank);
    check_rule<T>("unusual", unusual, "adafactor" + rank);
  }
}

TEST_CASE("Adafactor keeps a float for each row and column, even of a bfloat16 weight") {
  const ParameterOf<Bf16> w(TensorOf<Bf16>::ones({30, 50}));
  const sg::update::InBackward update{sg::Adafactor{.lr = 0.001}};
  const std::size_t planned = sg::plan(sg::sum(w), sg::save::Keep{}, update).peak_bytes;
  const Profile profile;
  sg::backward(sg::sum(w), sg::save::Keep{}, update);
  CHECK(profile.peak_bytes() == planned);
  CHECK(live_bytes(Category::OptimizerState) == 80 * 4);
  CHECK(1000 * (1 - sg::mean(w).item()) == Approx(1).epsilon(0.1));
}

TEST_CASE("state appears at the first update, and the gradient is freed at once") {
  const Parameter w(Tensor::ones({10}));
  sg::backward(sg::sum(w));
  CHECK(live_bytes(Category::OptimizerState) == 0);
  sg::step(w, sg::Sgd{.lr = 0.1});
  CHECK(live_bytes() == 40);
  sg::backward(sg::sum(w), sg::save::Keep{},
               sg::update::InBackward{sg::Sgd{.lr = 0.1, .momentum = 0.9, .dampening = 1}});
  CHECK(live_bytes(Category::OptimizerState) == 40);
  CHECK(live_bytes() == 80);
  CHECK_CLOSE(w, 1e-6, (10, 0.8));
}

TEST_CASE("bad settings, and another rule's state, are refused before anything changes") {
  const Parameter fresh(scalar(1));
  const Parameter used(scalar(1));
  sg::backward(used, sg::save::Keep{}, sg::update::InBackward{sg::Adam{.lr = 0}});
  const auto refuse = [&](const char* text, const auto& rule) {
    CHECK_FAILS(ValueError, text, sg::backward(fresh * used, sg::save::Keep{}, sg::update::InBackward{rule}));
    sg::backward(fresh * used);
    CHECK_FAILS(ValueError, text, sg::step(sg::group({fresh, used}, rule)));
    CHECK(fresh.item() + used.item() == 2);
    CHECK(fresh.has_grad());
  };
  refuse("Sgd: lr is -0.1", sg::Sgd{.lr = -0.1});
  refuse("lr is nan", sg::Sgd{.lr = not_a_number});
  refuse("momentum is -1", sg::Sgd{.momentum = -1});
  refuse("nesterov needs", sg::Sgd{.nesterov = true});
  refuse("Adam: lr is -1", sg::Adam{.lr = -1});
  refuse("d is 0.5", sg::Adafactor{.d = 0.5});
  refuse("below 1", sg::Adam{.beta2 = 1});
  refuse("eps is -1", sg::Adam{.eps = -1});
  refuse("weight_decay is -1", sg::AdamW{.weight_decay = -1});
  refuse("holds the state of Adam; call sg::clear_state", sg::AdamW{});
  refuse("holds the state of Adam", sg::Sgd{});
}

TEST_CASE("a user's rule declares its own state, and is refused on a device that it was not written for") {
  for_each_policy_pair([](auto train) {
    const Parameter w(scalar(0));
    if (on_gpu) {
      CHECK_FAILS(ValueError, "is on the GPU but the rule's apply", train(w * 3, w, CountingRule{}));
      return;
    }
    train(w * 3, w, CountingRule{});
    train(w * 4, w, CountingRule{});
    CHECK(w.item() == 207);
  });
}

TEST_CASE("a user's rule rounds bfloat16 stochastically with store, or is refused if it does not take that type") {
  const sg::Parameter<Bf16> w(sg::Tensor<Bf16>::ones({4000}));
  CHECK_FAILS(ValueError, "the bfloat16 parameter",
              sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{NudgeRule<false>{}}));
  sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{NudgeRule<true>{}});
  CHECK(sg::sum(w).item() == Approx(3996).epsilon(1e-4));
}

TEST_CASE("Adafactor keeps a number for each row and column of the last two axes, as the docs say") {
  const auto numbers = [](const Shape& shape) {
    const Parameter w(Tensor::ones(shape));
    sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{sg::Adafactor{}});
    return live_bytes(Category::OptimizerState) / sizeof(float);
  };
  CHECK(numbers({30, 20}) == 50);
  CHECK(numbers({600}) == 600);
  CHECK(numbers({30, 20, 3, 3}) == 600 * 6);
  CHECK(numbers({30, 20, 1, 1}) == 600 * 2);
}
