#include "support/support.hpp"

using sg::save::Keep;
using sg::save::Recompute;

namespace {

/// The identity, counting how often it runs.
struct Counted {
  int* runs;

  static Shape shape(const Shape& x) { return x; }

  void forward(const sg::OpCall<float>& call) const {
    std::copy_n(call.input(0).data(), call.output().size(), call.output().data());
    ++*runs;
  }

  static void backward(const sg::OpCall<float>& call) {
    for (Index i = 0; i < call.output().size(); ++i)
      call.input_gradient(0).data()[i] += call.output_gradient().data()[i];
  }
};

struct Measured {
  std::size_t held;
  std::size_t peak;
};

template <class Save>
Measured activations_of(const Tensor& loss, Save save) {
  const Profile profile;
  sg::backward(loss, save);
  return {profile.bytes_after_forward(Category::Activation), profile.peak_bytes(Category::Activation)};
}

}  // namespace

TEST_CASE("Keep stores what is expensive, and recomputes what is cheap") {
  constexpr std::size_t row = sizeof(float) * 1000;
  const Linear<> up(256, 1000);
  const BatchNorm<> norm(1000);
  const Linear<> down(1000, 1);
  const Tensor z = up(Tensor::randn({128, 256}));
  const Tensor loss = sg::bce_with_logits(down(norm(z * sg::sigmoid(z))), Tensor::ones({128, 1}));
  // z, the two moments, the logits and the loss.
  CHECK(activations_of(loss, Keep{}).held == 128 * row + 2 * row + sizeof(float) * (128 + 1));
}

TEST_CASE("Keep does not redo the residual stream") {
  constexpr std::size_t value = sizeof(float) * 64 * 32;
  const ResidualNet model(20, 32, 128);
  const Measured keep = activations_of(sg::sum(model(Tensor::randn({64, 32}))), Keep{});
  // Each block but the first holds its input, and each its moments and its wide value.
  CHECK(keep.held == 19 * value + 20 * (4 * value + value / 16) + sizeof(float));
  // Backward adds one redone wide value and one narrow one.
  CHECK(keep.peak <= keep.held + 5 * value);
}

TEST_CASE("Recompute's peak grows as the square root of the depth, for one more forward pass") {
  const auto measure = [](int depth, const auto& save) {
    const ResidualNet model(depth, 32, 128);
    std::vector<int> runs(depth);
    Tensor x = Tensor::randn({64, 32});
    for (int i = 0; i < depth; ++i) x = host_op(Counted{&runs[i]}, model.blocks[i](x));
    // With stored gradients the peak would be at the end, whatever is saved.
    const Profile profile;
    sg::backward(sg::sum(x), save, sg::update::InBackward{sg::Sgd{.lr = 1e-9}});
    const std::size_t peak = profile.peak_bytes(Category::Activation);
    CHECK(*std::max_element(runs.begin(), runs.end()) <= (std::is_same_v<decltype(save), const Keep&> ? 1 : 2));
    return static_cast<double>(peak);
  };
  CHECK(measure(100, Recompute{}) < measure(100, Keep{}) / 7);
  CHECK(measure(100, Recompute{}) < 2.3 * measure(25, Recompute{}));
}

TEST_CASE("saving places what it built, and the innermost tag wins") {
  const Parameter w(Tensor::ones({4}));
  int outer = 0;
  int inner = 0;
  int untagged = 0;
  const auto twice_counted = [](int& runs, const Tensor& x) { return sg::sin(host_op(Counted{&runs}, x)); };
  const Tensor start = twice_counted(untagged, w);
  const Tensor end = sg::saving(RedoAll{}, [&] {
    return twice_counted(outer, sg::saving(KeepAll{}, [&] { return twice_counted(inner, start); }));
  });
  CHECK_THROWS(sg::saving(RedoAll{}, []() -> Tensor { throw std::runtime_error("ends the scope"); }));
  sg::backward(sg::sum(twice_counted(untagged, end)));
  CHECK(outer == 2);
  CHECK(inner == 1);
  CHECK(untagged == 2);
}

TEST_CASE("tagging each block with Recompute saves nearly as much as the policy does") {
  const ResidualNet model(16, 32, 128);
  const Tensor input = Tensor::randn({64, 32});
  Tensor x = input;
  for (const auto& block : model.blocks) x = sg::saving(Recompute{}, [&] { return block(x); });
  const std::size_t tagged = activations_of(sg::sum(x), Keep{}).peak;
  CHECK(tagged < 1.1 * activations_of(sg::sum(model(input)), Recompute{}).peak);
}

TEST_CASE("a redone dropout has the same mask, and draws nothing") {
  Values next_draw;
  for_each_save_policy([&](const auto& save) {
    sg::seed(5);
    const Parameter x(Tensor::ones({1000}));
    const Tensor y = sg::saving(save, [&] { return sg::dropout(x, 0.5); });
    sg::backward(sg::sum(y * y) / 4);
    CHECK(x.grad().to_vector() == y.to_vector());
    const Values draw = values_of(Tensor::rand({3}));
    if (next_draw.empty()) next_draw = draw;
    CHECK(draw == next_draw);
  });
}

TEST_CASE("a weight inside a recomputed region trains although the input is frozen") {
  const Parameter w(scalar(2));
  sg::backward(sg::saving(Recompute{}, [&] { return w * scalar(3); }));
  CHECK(w.grad().item() == 3);
  sg::step(w, sg::Sgd{.lr = 1});
  CHECK(w.item() == -1);
}

TEST_CASE("values that cross between policies are stored, so tags do not undo Recompute") {
  const Linear<> layer(16, 16);
  const auto peak = [&](auto tag, auto save) {
    Tensor x = Tensor::randn({64, 16});
    for (int i = 0; i < 64; ++i) x = layer(sg::saving(tag, [&] { return layer(sg::tanh(x)); }));
    return activations_of(sg::sum(x), save).peak;
  };
  const std::size_t kept = peak(Keep{}, Keep{});
  CHECK(peak(Recompute{}, Recompute{}) < kept / 4);
  CHECK(peak(Keep{}, Recompute{}) <= kept);
  CHECK(peak(Recompute{}, Keep{}) <= kept);
}
