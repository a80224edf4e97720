#include "support/support.hpp"

namespace {

std::size_t pinned_bytes() { return sg::detail::pinned_allocator<Device>().live().total; }

}  // namespace

TEST_CASE("Offload gives Keep's bits; it empties the GPU, and on the CPU it is Keep") {
  std::size_t held = 0;
  const auto train = [&](const auto& save) {
    sg::seed(0);
    const ResidualNet model(6, 16, 64);
    const Tensor loss = sg::mean(model(Tensor::randn({128, 16})));
    const sg::update::InBackward update{sg::Sgd{.lr = 0.1}};
    const std::size_t planned = sg::plan(loss, save, update).peak_bytes;
    const Profile profile;
    sg::backward(loss, save, update);
    CHECK(profile.peak_bytes() == planned);
    CHECK(pinned_bytes() == 0);
    held = profile.bytes_after_forward(Category::Activation);
    return weights_of(model);
  };
  const Values kept = train(sg::save::Keep{});
  const std::size_t held_by_keep = held;
  for (const bool pinned : {true, false}) {
    CHECK(train(sg::save::Offload{.pinned = pinned}) == kept);
    // The moments of each norm and the loss are too small to travel.
    CHECK(held == (on_gpu ? sizeof(float) * (6 * 2 * 128 + 1) : held_by_keep));
  }
}

TEST_CASE("a step that fails after its values have left frees them, and the next one is right") {
  const Linear<> layer(64, 64);
  const Tensor x = Tensor::randn({64, 64});
  const auto loss = [&](float factor) { return sg::sum(sg::sin(layer(sg::sin(layer(x)))) * factor); };
  sg::backward(loss(1));
  const Values expected = values_of(layer.weight.grad());
  sg::clear_grad(layer);
  const std::size_t before = live_bytes();
  CHECK_THROWS_AS(sg::backward(loss(inf), sg::save::Offload{}), sg::NonFiniteError);
  CHECK(live_bytes() == before);
  CHECK(pinned_bytes() == 0);
  sg::backward(loss(1), sg::save::Offload{});
  CHECK(values_of(layer.weight.grad()) == expected);
}
