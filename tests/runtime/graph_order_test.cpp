#include "support/support.hpp"

TEST_CASE("the graph's order is right whatever the clock says") {
  const auto gradient = [](Callback<void()> between_ops) {
    const Parameter w(Tensor::from({0.1F, 0.2F, 0.3F, 0.4F}, {2, 2}));
    Tensor x = Tensor::from({1, -2}, {1, 2});
    for (int block = 0; block < 3; ++block) {
      between_ops();
      const Tensor a = sg::linear(x, w);
      between_ops();
      const Tensor b = sg::sin(x);
      between_ops();
      x = x + sg::tanh(a) * b + a;
    }
    sg::backward(sg::sum(x * x));
    return values_of(w.grad());
  };
  std::atomic<std::uint64_t>& clock = sg::detail::node_clock();
  const Values expected = gradient([] {});
  const std::uint64_t now = clock;
  CHECK(difference(gradient([&] { clock = 0; }), expected, 1e-6) == "");
  CHECK(difference(gradient([&, time = std::make_shared<int>(1000)] { clock = *time -= 100; }), expected, 1e-6) == "");
  clock = now + 10'000;
}
