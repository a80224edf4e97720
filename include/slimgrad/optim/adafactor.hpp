#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "slimgrad/optim/rule.hpp"

namespace slimgrad {
namespace detail {

/// A gradient whose square is not finite counts as 0 in the sums, and its own weight stays as it is.
template <Lane V>
SLIMGRAD_FN V summable(V gradient) {
  return where(is_finite(gradient * gradient), gradient, V(0));
}

/// What one gradient element adds to the moving averages of its row and of its column.
struct FactorIntake {
  double gradient_scale;
  double row_factor;
  double column_factor;

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V gradient) const {
    gradient = summable(gradient * V(gradient_scale));
    return {gradient * gradient * V(row_factor), gradient * gradient * V(column_factor)};
  }
};

/// The gradient over the root of its estimated square, which is row * column / the mean of the rows.
struct FactoredDirection {
  double gradient_scale;
  double eps;

  template <Lane V>
  SLIMGRAD_FN V direction(V gradient, V row, V column, V row_mean) const {
    // The floor keeps 0 / 0 away when eps is 0.
    const double floor = eps * eps > 1e-37 ? eps * eps : 1e-37;
    return summable(gradient * V(gradient_scale)) /
           sqrt(max(row / max(row_mean, V(eps > floor ? eps : floor)) * column, V(floor)));
  }
};

struct FactoredSquares : FactoredDirection {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V weight, V gradient, V row, V column, V row_mean) const {
    const V towards = direction(gradient, row, column, row_mean);
    return {weight * weight, towards * towards};
  }
};

/// The step size. It is relative to the RMS of the weights, and shrinks if the RMS of the direction is above `d`.
struct RelativeStep {
  double inverse_count;  // 1 / the number of weights
  double rate;
  double least_size;
  double d;

  template <Lane V>
  SLIMGRAD_FN V operator()(V weight_squares, V direction_squares) const {
    return V(rate) * max(sqrt(weight_squares * V(inverse_count)), V(least_size)) /
           max(sqrt(direction_squares * V(inverse_count)) / V(d), V(1));
  }
};

struct FactoredUpdate : FactoredDirection {
  double shrink;
  FiniteGuard guard;

  template <Lane V>
  SLIMGRAD_FN V operator()(V weight, V gradient, V row, V column, V row_mean, V step) const {
    const V scaled = gradient * V(gradient_scale);
    return guard(scaled * scaled, Lanes<V, 1>{weight},
                 Lanes<V, 1>{V(shrink) * weight - step * direction(gradient, row, column, row_mean)})[0];
  }
};

}  // namespace detail

/// The rule of torch.optim.Adafactor (Shazeer and Stern, 2018). A matrix's state is one number for each row and each
/// column. A tensor of more axes counts as a stack of matrices, so a small convolution kernel saves little or nothing.
/// An update depends on the whole gradient, so this rule is never given slabs.
struct Adafactor {
  double lr = 1e-2;
  double beta2_decay = -0.8;
  std::optional<double> eps1 = std::nullopt;  ///< By default the machine epsilon of double, or else of float.
  double eps2 = 1e-3;
  double d = 1;
  double weight_decay = 0;
  bool maximize = false;

  static constexpr std::string_view name = "Adafactor";

  void check() const {
    detail::require_non_negative(name, "lr", lr);
    detail::require_non_negative(name, "eps1", eps1.value_or(0));
    detail::require_non_negative(name, "eps2", eps2);
    detail::require_non_negative(name, "weight_decay", weight_decay);
    if (!(beta2_decay <= 0 && d >= 1)) {
      detail::fail<ValueError>(name, ": beta2_decay is ", beta2_decay, " and d is ", d,
                               " but they must be at most 0 and at least 1");
    }
  }

  [[nodiscard]] static std::vector<RuleState> state(const Shape& shape) {
    if (shape.rank() < 2) return {{"variance", shape}};
    return {{"row_var", detail::with_length(shape, -1, 1)}, {"col_var", detail::with_length(shape, -2, 1)}};
  }

  template <Real T, Device D>
  void apply(const RuleCall<T, D>& call) const {
    using C = detail::Computed<T>;
    if (call.weight.size() > 0)
      update<C, D>(call.weight, call.gradient, call.gradient_scale, call.step, call.state, detail::Access::inner(call));
  }

 private:
  friend detail::Access;

  /// Its scratch holds two sums of squares, and the mean of the rows of each matrix.
  static detail::RuleLayout layout(const Shape& shape) {
    return {.scratch = 2 + detail::drop_last(shape, 2).elements()};
  }

  template <detail::Arithmetic T, Device D>
  void update(const detail::Region<T>& weight, const detail::Region<const T>& gradient, double scale, std::int64_t step,
              std::span<const View<T>> averages, const detail::UpdateSite& site) const {
    using namespace detail;
    T* const room = static_cast<T*>(site.scratch);
    const Shape& shape = weight.shape();
    const bool factored = averages.size() == 2;
    const double intake = std::pow(static_cast<double>(step), beta2_decay);
    const auto inverse_count = [&](int axis) { return factored ? 1 / static_cast<double>(shape[axis]) : 1; };
    for (const View<T>& average : averages)
      map<T, D>(Times{}, average.shape(), {average, static_cast<T>(1 - intake)}, {average});
    map<T, D>(FactorIntake{scale, intake * inverse_count(-1), intake * inverse_count(-2)}, shape, {gradient},
              {factored ? Target<T>(averages[0], Write::Add) : Target<T>(), {averages.back(), Write::Add}});

    // A vector is estimated as a matrix whose rows cancel out.
    const FactoredDirection direction{maximize ? -scale : scale, eps1.value_or(std::numeric_limits<T>::epsilon())};
    Source<T> row(static_cast<T>(1 + direction.eps));
    Source<T> row_mean = row;
    if (factored) {
      const View<T> mean(room + 2, with_length(averages[0].shape(), -2, 1));
      map<T, D>(Times{}, averages[0].shape(), {averages[0], static_cast<T>(inverse_count(-2))}, {mean});
      row = averages[0];
      row_mean = mean;
    }

    const View<T> size(room, Shape());
    const View<T> direction_squares(room + 1, Shape());
    const RelativeStep relative{1 / static_cast<double>(shape.elements()),
                                std::min(lr, 1 / std::sqrt(static_cast<double>(step))), eps2, d};
    map<T, D>(FactoredSquares{direction}, shape, {weight, gradient, row, averages.back(), row_mean},
              {size, direction_squares});
    map<T, D>(relative, Shape(), {size, direction_squares}, {size});
    map<T, D>(FactoredUpdate{direction, 1 - lr * weight_decay, site.guard()}, shape,
              {weight, gradient, row, averages.back(), row_mean, size}, {{weight, Write::Assign, site.rounding()}});
  }
};

SLIMGRAD_BUILT_IN_RULE(Adafactor);

}  // namespace slimgrad
