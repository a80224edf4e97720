#include "support/support.hpp"

using sg::save::Keep;
using sg::save::Recompute;
using sg::update::Accumulate;
using sg::update::InBackward;

namespace {

const sg::detail::OptimizerState& state_of(const Parameter& parameter) {
  return sg::detail::Access::impl(parameter)->state;
}

/// Halves each gradient and leaves it stored.
struct Halve {
  int calls = 0;

  template <class T, class D>
  void update(const sg::update::Gradient<T, D>& gradient) {
    sg::detail::divide<sg::detail::Computed<T>, D>(gradient.values(), 2);
    ++calls;
  }
};

}  // namespace

TEST_CASE("a weight used inside and outside a recomputed region is updated once") {
  for_each_policy_pair([](auto train) {
    const Parameter w(scalar(2));
    train(w * sg::saving(Recompute{}, [&] { return w * 3; }), w, sg::Sgd{.lr = 0.1, .momentum = 0.9});
    CHECK(w.item() == Approx(0.8));
    CHECK(downloaded(state_of(w).buffers.at(0).buffer.as<float>(), 1)[0] == 12);
  });
}

TEST_CASE("an update waits for detached and tied readers") {
  for_each_policy_pair([](auto train) {
    const Parameter x(scalar(1));
    const Parameter w(scalar(2));
    const Parameter twin = w.tied();
    const Tensor early = sg::pow(x * sg::detach(twin), 2);
    train(early * w, std::vector<sg::ParameterHandle>{x, w, twin}, sg::Sgd{.lr = 1});
    CHECK(w.item() == 2 - 4);
    CHECK(x.item() == 1 - 16);
  });
}

TEST_CASE("clipping is exact, and stores no gradients") {
  const Parameter a(scalar(0));
  const Parameter b(scalar(0));
  sg::backward(3 * a + 4 * b, Keep{}, InBackward{sg::Sgd{.lr = 1}}.clip_norm(1));
  CHECK_CLOSE(a, 1e-6, {-0.6});
  CHECK_CLOSE(b, 1e-6, {-0.8});
  sg::backward(3 * a + 4 * b, Keep{}, InBackward{sg::Sgd{.lr = 1}}.clip_norm(100));
  CHECK_CLOSE(a, 1e-6, {-3.6});
  sg::backward(3 * a + 4 * b);
  CHECK(sg::clip_grad_norm(std::vector<sg::ParameterHandle>{a, b}, 1) == 5);
  CHECK_CLOSE(b.grad(), 1e-6, {0.8});
  CHECK_FAILS(ValueError, "above 0", InBackward{sg::Sgd{}}.clip_norm(-1));
  CHECK_FAILS(ValueError, "above 0", sg::clip_grad_norm(a, not_a_number));

  const ResidualNet model(6, 16, 16);
  const Profile profile;
  sg::backward(sg::sum(model(Tensor::randn({4, 16}))), Recompute{}, InBackward{sg::Sgd{}}.clip_norm(1));
  CHECK(profile.peak_bytes(Category::Gradient) == sizeof(float) * (16 * 16 + 2));
}

TEST_CASE("stored gradients count toward the norm, also of a group's parameter outside the graph") {
  const Parameter a(scalar(0));
  const Parameter b(scalar(0));
  sg::backward(a + 4 * b);
  sg::backward(2 * a, Keep{}, InBackward{sg::group({a, b}, sg::Sgd{.lr = 1})}.clip_norm(1));
  CHECK_CLOSE(a, 1e-6, {-0.6});
  CHECK_CLOSE(b, 1e-6, {-0.8});
  CHECK(live_bytes(Category::Gradient) == 0);
}

TEST_CASE("micro-batches are folded into one update") {
  for (const auto& [first_share, expected] : {std::pair{0.5, 0.5}, std::pair{0.25, 0.3}}) {
    const Parameter w(scalar(1));
    sg::backward(first_share * sg::pow(w * 1, 2) / 2, Keep{}, Accumulate{});
    CHECK(w.item() == 1);
    sg::backward((1 - first_share) * sg::pow(w * 3, 2) / 2, Keep{}, InBackward{sg::Sgd{.lr = 0.1}});
    CHECK_CLOSE(w, 1e-6, {expected});
    CHECK(state_of(w).steps == 1);
    CHECK_FALSE(w.has_grad());
  }
}

TEST_CASE("an lvalue rule is referred to, so a schedule is an assignment") {
  const Parameter a(scalar(0));
  const Parameter b(scalar(0));
  sg::Sgd sgd;
  const InBackward one_rule{sgd};
  InBackward grouped{sg::group(b, sgd)};
  for (const double rate : {0.0, 0.05, 0.1, 0.1}) {
    sgd.lr = rate;
    sg::backward(a, Keep{}, one_rule);
    sg::backward(b / 2);
    sg::backward(a + b / 2, Keep{}, grouped);
  }
  CHECK_CLOSE(a, 1e-6, {-0.25});
  CHECK_CLOSE(b, 1e-6, {-0.25});
}

TEST_CASE("no gradient means no update and no decay") {
  for_each_policy_pair([](auto train) {
    std::vector<Parameter> heads;
    heads.reserve(4);
    for (int i = 0; i < 4; ++i) heads.emplace_back(scalar(1));
    train(heads[0] * sg::detach(heads[2]) * (heads[1] > 0), heads, sg::AdamW{.lr = 0.1, .weight_decay = 0.1});
    CHECK_CLOSE(heads[0], 1e-6, {0.89});
    for (const int idle : {1, 2, 3}) CHECK((heads[idle].item() == 1 && state_of(heads[idle]).steps == 0));
    CHECK(live_bytes(Category::OptimizerState) == 8);
  });
}

TEST_CASE("each group has its own rule, and a parameter in none is frozen") {
  for (const bool in_backward : {false, true}) {
    const Parameter a(scalar(0));
    const Parameter b(scalar(0));
    const Parameter c(scalar(0));
    const auto first = sg::group(a, sg::Sgd{.lr = 1});
    const auto second = sg::group(sg::parameters(b), sg::Adam{.lr = 0.5});
    if (in_backward) {
      sg::backward(2 * (a + b + c), Keep{}, InBackward{first, second});
    } else {
      sg::backward(2 * (a + b + c), Keep{}, Accumulate{a, b});
      sg::step(first, second);
    }
    CHECK_CLOSE(a + 10 * b + 100 * c, 1e-6, {-7});
    CHECK(live_bytes(Category::Gradient) == 0);
    CHECK_FAILS(ValueError, "in 2 groups", InBackward{first, sg::group({a, b}, sg::Sgd{})});
  }
}

TEST_CASE("a frozen weight gets no gradient, and its input is not saved") {
  const Linear<> first(8, 100);
  const Linear<> frozen(100, 1);
  const Profile profile;
  sg::backward(sg::sum(frozen(first(Tensor::randn({4, 8})))), Keep{}, Accumulate{sg::parameters(first)});
  CHECK(profile.bytes_after_forward(Category::Activation) == sizeof(float));
  CHECK(first.weight.has_grad());
  CHECK_FALSE(frozen.weight.has_grad());
}

TEST_CASE("a user's update policy sees each complete gradient once") {
  const Parameter w(scalar(3));
  Halve policy;
  sg::backward(Tensor(w * w) + w, Recompute{}, policy);
  CHECK(policy.calls == 1);
  CHECK(w.grad().item() == 3.5);
}
