#include <random>

#include "support/support.hpp"

// The address sanitizer holds freed memory.
TEST_CASE("10,000 steps of changing batch size leave the resident set flat" * doctest::skip(sanitized)) {
  sg::trim();
  const Threads threads(1);
  const ResidualNet model(1, 16, 128);
  std::mt19937 dice(1);
  std::size_t most[2] = {};
  for (int step = 0; step < 10'000; ++step) {
    // Values fall on both sides of the size from which they are pooled.
    const Tensor x = Tensor::rand({1 + dice() % 600, 16});
    sg::backward(sg::mse(model(x), x), sg::save::Keep{}, sg::update::InBackward{sg::AdamW{}});
    if (step % 10 == 0) most[step >= 2000] = std::max(most[step >= 2000], sg::system_bytes());
  }
  CHECK(most[0] > 0);
  CHECK(most[1] <= most[0] + mebibyte);
}

// It needs 17 GiB. Run it with: suite --no-skip --test-suite=large
TEST_CASE("a tensor of more than 2^31 elements is reached to its end" * doctest::test_suite("large") *
          doctest::skip()) {
  using Narrow = TensorOf<Bf16>;
  const Shape shape{524'289, 4096};
  const Index count = shape.elements();
  CHECK(count == 2'147'487'744);
  const ParameterOf<Bf16> x(sg::reshape(sg::concat({Narrow::zeros({count - 1}), Narrow::ones({1})}, 0), shape));
  const auto last_of = [](const Narrow& all) {
    return sg::slice(sg::reshape(all, {-1}), 0, all.size() - 1, all.size()).item();
  };
  CHECK(sg::sum(x).item() == 1);
  CHECK(sg::sum(x + 1).item() == Approx(count));
  CHECK(sg::argmax(x).item() == count - 1);
  CHECK(last_of(x * 3 + 1) == 4);
  CHECK(last_of(sg::sum(x, 1)) == 1);
  CHECK(last_of(sg::sum(x, 0)) == 1);
  CHECK(last_of(sg::linear(x, Narrow::ones({1, 4096}))) == 1);
  CHECK(last_of(sg::rms_norm(x, Narrow::ones({4096}))) == Approx(64).epsilon(0.01));
  sg::backward(sg::sum(x * x), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 0.25}});
  CHECK(sg::sum(x).item() == 0.5);
}
