// Four things of your own: an element-wise function, an op, an optimizer rule and a save policy.

#include <cstdio>
#include <slimgrad/slimgrad.hpp>
#include <span>
#include <string_view>
#include <vector>

#include "support/command_line.hpp"

namespace sg = slimgrad;

namespace {

/// Snake: x + sin(a x)^2 / a. It fuses with the maths around it, and runs on SIMD lanes.
struct Snake {
  double frequency = 1;

  template <sg::Lane V>
  SLIMGRAD_FN V value(V x) const {
    const V wave = sin(V(frequency) * x);
    return x + wave * wave / V(frequency);
  }

  template <sg::Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return V(1) + sin(V(2 * frequency) * x);
  }
};

/// Running totals along each row of a matrix.
struct CumulativeSum {
  static constexpr std::string_view name = "cumulative_sum";
  static constexpr bool reads_inputs = false;  // So nothing is saved for its backward.

  static sg::Shape shape(const sg::Shape& x) {
    if (x.rank() != 2) throw sg::ShapeError("cumulative_sum: the input must be a matrix");
    return x;
  }

  template <sg::Real T>
  static void forward(const sg::OpCall<T>& call) {
    const sg::View<const T> x = call.input(0);
    const sg::View<T> y = call.output();
    for (sg::Index row = 0; row < x.shape()[0]; ++row) {
      T total = 0;
      for (sg::Index i = 0; i < x.shape()[1]; ++i) y(row, i) = total += x(row, i);
    }
  }

  template <sg::Real T>
  static void backward(const sg::OpCall<T>& call) {
    const sg::View<const T> from = call.output_gradient();
    const sg::View<T> to = call.input_gradient(0);
    for (sg::Index row = 0; row < from.shape()[0]; ++row) {
      T total = 0;
      for (sg::Index i = from.shape()[1] - 1; i >= 0; --i) to(row, i) += total += from(row, i);
    }
  }
};

/// Lion (Chen et al., 2023): a step of fixed size against the sign of a running average.
struct Lion {
  double lr = 1e-4;

  static constexpr std::string_view name = "Lion";
  static constexpr bool takes_slabs = true;  // Each element is updated on its own.

  static std::vector<sg::RuleState> state(const sg::Shape& shape) { return {{"average", shape}}; }

  template <sg::Lane V>
  SLIMGRAD_FN void operator()(V& weight, V gradient, V& average) const {
    const V direction = V(0.9) * average + V(0.1) * gradient;
    weight -= where(direction > V(0), V(lr), where(direction < V(0), V(-lr), V(0)));
    average = V(0.99) * average + V(0.01) * gradient;
  }

  template <sg::Real T, sg::Device D>
  void apply(const sg::RuleCall<T, D>& call) const {
    call.template each<1>(*this);
  }
};

/// Keeps values up to a size, and redoes larger ones.
struct KeepSmall {
  std::size_t bytes;

  void place(std::span<sg::save::Value> values) const {
    for (sg::save::Value& value : values) {
      value.place = value.bytes <= bytes ? sg::save::Place::Keep : sg::save::Place::Recompute;
    }
  }
};

template <sg::Real T>
void train() {
  const sg::nn::Linear<T> up(1, 64);
  const sg::nn::Linear<T> down(64, 3);
  const sg::Tensor<T> x = sg::to<sg::Cpu>(6 * sg::Tensor<T>::rand({256, 1}) - 3);
  const sg::Tensor<T> y = sg::to<sg::Cpu>(sg::sin(x) * sg::Tensor<T>::from({1, 2, 3}, {3}));

  const sg::MemoryProfile<> profile;
  Lion lion;
  for (int step = 0; step <= 400; ++step) {
    lion.lr = 0.005 * (1 - step / 400.0);
    const auto prediction = sg::custom(CumulativeSum{}, down(sg::elementwise(Snake{2}, up(x))));
    const auto loss = sg::backward(sg::mse(prediction, y), KeepSmall{8192}, sg::update::InBackward{lion});
    if (step % 100 != 0) continue;
    std::printf("step %3d   loss %.5f   %zu bytes saved for backward\n", step, static_cast<double>(loss.item()),
                profile.bytes_after_forward(sg::Category::Activation));
  }
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Fits a curve with a user's own function, op, rule and save policy.", {},
                       [](const examples::Options& /*options*/) { train<float>(); });
}
