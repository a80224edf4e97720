#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "slimgrad/expr/arithmetic.hpp"
#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/reduce.hpp"
#include "slimgrad/train/backward.hpp"

namespace slimgrad {
namespace detail {

/// Restarts the thread's random numbers from where they were, as often as it is asked to and when it ends.
class RandomReplay {
 public:
  RandomReplay() = default;
  RandomReplay(const RandomReplay&) = delete;
  RandomReplay& operator=(const RandomReplay&) = delete;
  ~RandomReplay() { restart(); }

  void restart() const { random_state() = start_; }

 private:
  RandomKey start_ = random_state();
};

/// A sum in which every element counts differently, so that no two errors cancel.
template <TensorLike Y>
Tensor<double, DeviceOf<Y>> uneven_sum(const Y& y) {
  std::vector<double> weights(y.size());
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = 1 + std::sin(1 + static_cast<double>(i)) / 2;
  return sum(cast<double>(y) * Tensor<double, DeviceOf<Y>>::from(weights, y.shape()));
}

/// Compares the gradient of one input with central differences of `loss`, which reads `x`.
template <std::floating_point T, Device D>
void check_input(int input, Tensor<T, D>& x, FunctionRef<Tensor<double, D>()> loss) {
  constexpr bool is_double = std::same_as<T, double>;
  constexpr double step = is_double ? 1e-6 : 3e-3;
  constexpr double tolerance = is_double ? 1e-6 : 1e-2;
  const Tensor<T, D> given = x;
  std::vector<T> values = given.to_vector();
  const Parameter<T, D> leaf(Tensor<T, D>::from(values, given.shape()));
  const auto derive = [&] {
    x = leaf;
    backward(loss(), save::Keep{}, update::Accumulate{leaf});
    return leaf.has_grad() ? leaf.grad().to_vector() : std::vector<T>(values.size());
  };
  const std::vector<T> derived = derive();
  const std::vector<T> doubled = derive();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const T own = values[i];
    const auto sample = [&](double direction) {
      values[i] = static_cast<T>(own + direction * step * std::max<double>(1, std::abs(own)));
      x = Tensor<T, D>::from(values, given.shape());
      return std::pair<double, double>(std::exchange(values[i], own), loss().item());
    };
    const auto [left, below] = sample(-1);
    const auto [right, above] = sample(1);
    const double measured = (above - below) / (right - left);
    const double allowed = tolerance * (1 + std::abs(measured)) +
                           8 * std::numeric_limits<double>::epsilon() * std::abs(above) / (right - left);
    if (!(std::abs(derived[i] - measured) <= allowed)) {
      fail<ValueError>("check_gradient: for element ", i, " of input ", input, ", which is ", own, ", backward gives ",
                       derived[i], " but finite differences give ", measured,
                       is_double ? "" : ". They are rough in float, so try double as well");
    }
    if (!(std::abs(doubled[i] - 2 * derived[i]) <= allowed)) {
      fail<ValueError>("check_gradient: for element ", i, " of input ", input, ", backward gives ", derived[i],
                       " once but ", doubled[i], " twice; it must add to each gradient, and not assign it");
    }
  }
  x = given;
}

}  // namespace detail

/// Checks the gradients that `backward` gives for `f(inputs...)` against central differences, and throws a ValueError
/// that names the first element that is wrong. `f` takes Tensors, and is called twice for each element of a real input,
/// with the same random numbers. Integer inputs are passed on. Use small inputs of `double`, away from any kink.
template <TensorLike... Xs, std::invocable<const detail::TensorFor<Xs>&...> F>
void check_gradient(F&& f, const Xs&... inputs) {
  static_assert(
      (std::floating_point<detail::ScalarOf<Xs>> || ...) && !(std::same_as<detail::ScalarOf<Xs>, bfloat16> || ...),
      "slimgrad: check_gradient needs inputs of double or float; bfloat16 is too coarse for differences");
  std::tuple<detail::TensorFor<Xs>...> arguments(inputs...);
  const detail::RandomReplay random;
  const auto loss = [&] {
    random.restart();
    return detail::uneven_sum(std::apply(f, std::as_const(arguments)));
  };
  int position = 0;
  const auto check = [&]<Element T, Device D>([[maybe_unused]] Tensor<T, D>& x) {
    if constexpr (std::floating_point<T>) detail::check_input<T, D>(position, x, loss);
    ++position;
  };
  std::apply([&](auto&... each) { (check(each), ...); }, arguments);
}

}  // namespace slimgrad
