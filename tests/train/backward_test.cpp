#include "support/support.hpp"

using sg::save::Keep;
using sg::update::InBackward;

namespace {

struct Classifier {
  Linear<> up{4, 8};
  BatchNorm<> norm{8};
  Linear<> down{8, 3};

  [[nodiscard]] Tensor loss(float input, std::int64_t label) const {
    return sg::cross_entropy(down(norm(sg::relu(up(Tensor::from({1, 2, 3, 4, 5, 6, 7, input}, {2, 4}))))),
                             Labels::full({2}, label));
  }

  void fields(auto&& visit) {
    visit("up", up);
    visit("norm", norm);
    visit("down", down);
  }
};

/// Throws in forward or in backward.
struct Faulty {
  bool in_forward;

  static Shape shape(const Shape& /*x*/) { return {}; }

  void forward(const sg::OpCall<float>& call) const {
    if (in_forward) throw sg::DeviceError("lost the device");
    call.output()() = 1;
  }

  static void backward(const sg::OpCall<float>& /*call*/) { throw sg::DeviceError("lost the device"); }
};

}  // namespace

TEST_CASE("backward returns the loss as a constant") {
  const Parameter w(vector_of({2, 5}));
  const Tensor loss = sg::backward(sg::slice(w * w, 0, 1, 2), Keep{}, InBackward{sg::Sgd{.lr = 1}});
  CHECK(loss.item() == 25);
  CHECK_CLOSE(w, 0, {2, -5});
  sg::backward(loss * 2);
  CHECK_FALSE(w.has_grad());
  CHECK_FAILS(ShapeError, "shape [2] but must be one number", sg::backward(w * 2));
}

TEST_CASE("kept tensors hold their values from before the update") {
  for_each_policy_pair([](auto train) {
    const Parameter w(vector_of({2, 5}));
    const Tensor square = w * w;
    const Tensor copy = w;
    const Labels largest = sg::argmax(square);
    const std::vector<Tensor> more{w + 1, sg::detach(w)};
    CHECK(train(sg::keeping(sg::sum(square), square, copy, largest, more), w, sg::Sgd{.lr = 1}).item() == 29);
    CHECK_CLOSE(w, 0, {-2, -5});
    CHECK_CLOSE(sg::concat({square, copy, more[0], more[1]}, 0), 0, {4, 25, 2, 5, 3, 6, 2, 5});
    CHECK(largest.item() == 1);
  });
}

TEST_CASE("an early failure changes nothing, holds nothing, and the next step is right") {
  for_each_policy_pair([](auto train) {
    const auto run = [&](bool with_failures) {
      sg::seed(2);
      const Classifier model;
      const sg::Adam rule{.lr = 0.1};
      train(model.loss(0, 1), model, rule);
      const Values before = weights_of(model);
      const std::size_t bytes = live_bytes();
      if (with_failures) {
        CHECK_FAILS(ValueError, "label 3", train(model.loss(0, 3), model, rule));
        CHECK_FAILS(NonFiniteError, "nothing was changed", train(model.loss(std::nanf(""), 1), model, rule));
        CHECK_FAILS(NonFiniteError, "the loss is inf", train(model.loss(0, 1) / 0, model, rule));
        CHECK_FAILS(DeviceError, "lost the device", train(host_op(Faulty{true}, model.loss(0, 1)), model, rule));
        (void)model.loss(0, 1);
        const MemoryLimit limit(bytes + 200);
        CHECK_FAILS(OutOfMemory, "this step needs", train(model.loss(0, 1), model, rule));
      }
      CHECK(weights_of(model) == before);
      CHECK(live_bytes() == bytes);
      train(model.loss(1, 2), model, rule);
      return weights_of(model);
    };
    CHECK(run(true) == run(false));
  });
}

TEST_CASE("a norm that is not finite stops a clipped step before any update") {
  const Parameter a(scalar(0));
  const Parameter b(scalar(1));
  CHECK_FAILS(NonFiniteError, "norm",
              sg::backward(Tensor(sg::sqrt(a)) + b, Keep{}, InBackward{sg::Sgd{.lr = 1}}.clip_norm(1)));
  CHECK(b.item() == 1);
  sg::backward(sg::sqrt(a) + b);
  CHECK_FAILS(NonFiniteError, "norm", sg::clip_grad_norm(std::vector<sg::ParameterHandle>{b, a}, 1));
  CHECK(b.grad().item() == 1);
}

TEST_CASE("step checks the limit for the state to come, and keeps the gradients") {
  const Linear<> layer(10, 10);
  sg::backward(sg::sum(layer(Tensor::ones({10}))));
  const Values before = weights_of(layer);
  const MemoryLimit limit(live_bytes() + 799);
  CHECK_FAILS(OutOfMemory, "this step needs 800 bytes", sg::step(layer, sg::Adam{}));
  CHECK(weights_of(layer) == before);
  CHECK(layer.bias.has_grad());
}

TEST_CASE("a failure after the first update says that the step was partial") {
  const Parameter early(scalar(1));
  const Parameter late(scalar(1));
  const auto fail = [&](const Tensor& loss) {
    return error_of<sg::DeviceError>([&] { sg::backward(loss, Keep{}, InBackward{sg::Sgd{.lr = 1}}); });
  };
  const sg::DeviceError before = fail(host_op(Faulty{false}, early * late));
  CHECK(!before.partial);
  CHECK(std::string(before.what()) == "lost the device");
  const sg::DeviceError after = fail(host_op(Faulty{false}, early) + late);
  CHECK(after.partial);
  CHECK(std::string(after.what()).starts_with("lost the device. The step was partial"));
  CHECK(late.item() == 0);
  CHECK(live_bytes() == 8);
}

TEST_CASE("InBackward holds one weight's gradient at a time, and none afterwards") {
  const ResidualNet model(8, 32, 64);
  const Tensor x = Tensor::randn({4, 32});
  const Profile profile;
  sg::backward(sg::sum(model(x)), Keep{}, InBackward{sg::Sgd{}});
  CHECK(profile.peak_bytes(Category::Gradient) == sizeof(float) * 32 * 64);
  CHECK(live_bytes(Category::Gradient) == 0);
}
