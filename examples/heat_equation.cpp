// A physics-informed network (Raissi et al., 2019) for the heat equation on 0 <= x, t <= 1:
//
//   u_t = u_xx / pi^2,   u(0, t) = u(1, t) = 0,   u(x, 0) = sin(pi x)
//
// The loss holds the network's own derivatives. The exact solution, exp(-t) sin(pi x), only measures the error.

#include <cmath>
#include <cstdio>
#include <numbers>
#include <slimgrad/slimgrad.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "support/measure.hpp"

namespace sg = slimgrad;

namespace {

constexpr double pi = std::numbers::pi;

/// Points are rows of (x, t).
sg::Tensor<> x_of(const sg::Tensor<>& points) { return sg::slice(points, 1, 0, 1); }
sg::Tensor<> t_of(const sg::Tensor<>& points) { return sg::slice(points, 1, 1, 2); }

struct Solution {
  std::vector<sg::nn::Linear<>> layers;

  explicit Solution(sg::Index width) {
    layers.reserve(4);
    for (int i = 0; i < 4; ++i) layers.emplace_back(i == 0 ? 2 : width, i == 3 ? 1 : width);
  }

  sg::Tensor<> operator()(const sg::Tensor<>& points) const {
    sg::Tensor<> h = points * 4 - 2;
    for (int i = 0; i < 3; ++i) h = sg::tanh(layers[i](h));
    return layers[3](h);
  }

  void fields(auto&& visit) { visit("layers", layers); }
};

sg::Tensor<> loss_of(const Solution& u, sg::Index count) {
  const sg::Tensor<> inside = sg::Tensor<>::rand({count, 2});
  const sg::Tensor<> slopes = sg::grad(u(inside), inside);
  const sg::Tensor<> u_xx = x_of(sg::grad(x_of(slopes), inside));

  // The two ends and the start. On all three, u is sin(pi x).
  const sg::Tensor<> along = sg::Tensor<>::rand({count / 16, 1});
  const sg::Tensor<> zero = sg::Tensor<>::zeros(along.shape());
  const sg::Tensor<> edge =
      sg::concat({sg::concat({zero, zero + 1, along}, 0), sg::concat({along, along, zero}, 0)}, 1);
  return sg::mse(t_of(slopes), u_xx / (pi * pi)) + sg::mse(u(edge), sg::sin(x_of(edge) * pi));
}

/// The L2 distance from the exact solution over its norm, at 10,000 random points.
double relative_error(const Solution& u) {
  const sg::Tensor<> points = sg::Tensor<>::rand({10'000, 2});
  const sg::Tensor<> exact = sg::exp(-t_of(points)) * sg::sin(x_of(points) * pi);
  return std::sqrt(sg::mse(u(points), exact).item() / sg::mean(exact * exact).item());
}

void solve(const examples::Options& options) {
  const auto steps = options.number<std::int64_t>("--steps", 1);
  const auto count = options.number<sg::Index>("--points", 16);
  sg::seed(options.number<std::uint64_t>("--seed", 0));
  const Solution u(options.number<sg::Index>("--width", 1));
  const double seconds = examples::seconds_of([&] {
    for (std::int64_t step = 0; step < steps; ++step) {
      const sg::Adam adam{.lr = 1e-2 * sg::cosine_schedule(step, steps)};
      const float loss = sg::backward(loss_of(u, count), sg::save::Keep{}, sg::update::InBackward{adam}).item();
      if (step % 500 == 0) std::printf("step %5lld  loss %.2e\n", static_cast<long long>(step), loss);
    }
  });
  std::printf("relative error %.5f after %.3f s\n", relative_error(u), seconds);
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Solves the heat equation with a physics-informed network.",
                       {{"--steps", "2000", "steps of Adam"},
                        {"--points", "128", "new random points in each step"},
                        {"--width", "32", "of the three hidden layers"},
                        {"--seed", "0", "of the weights and the points"}},
                       solve);
}
