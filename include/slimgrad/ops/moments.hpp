#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/graph/op.hpp"
#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

/// Layer and RMS norm take moments of each row of a matrix, and batch norm of each column. RMS takes the mean as 0.
enum class Norm : std::uint8_t { Layer, Rms, Batch };

constexpr Columns columns_of(Norm norm) { return norm == Norm::Batch ? Columns::Local : Columns::None; }

/// The shape of one moment.
inline Shape moment_shape(Norm norm, const Shape& matrix) {
  return with_length(matrix, norm == Norm::Batch ? 0 : 1, 1);
}

/// Moment 0 (the mean) or 1 (the biased variance) of a view of both.
template <class T>
Region<T> moment(const Region<T>& both, int which) {
  Layout layout(Shape(both.shape()[1], both.shape()[2]));
  layout.strides = {both.stride(1), both.stride(2)};
  return {both.data() + which * both.stride(0), layout};
}

struct Distance {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V origin) const {
    return x - origin;
  }
};

struct MeanFromDistances {
  double terms;

  template <Lane V>
  SLIMGRAD_FN V operator()(V total, V origin) const {
    return origin + total / V(terms);
  }
};

struct SquaredDistance {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V mean) const {
    return (x - mean) * (x - mean);
  }
};

/// A moment that is not finite is left out, since the average would never recover from it.
struct MoveAverage {
  double momentum;
  double correction;

  template <Lane V>
  SLIMGRAD_FN V operator()(V average, V latest) const {
    const V moved = V(1 - momentum) * average + V(momentum * correction) * latest;
    return where(is_finite(moved), moved, average);
  }
};

struct RunningStatistics {
  std::shared_ptr<ParameterImpl> mean;
  std::shared_ptr<ParameterImpl> variance;
  double momentum;
};

/// The moments are a value of their own, so a save policy can keep them while it recomputes the normalised matrix.
/// No gradient flows through them: Normalize accounts for it.
template <Real T, Device D>
class Moments final : public Op {
 public:
  Moments(Norm norm, const Edge& matrix, std::optional<RunningStatistics> running)
      : Op(type_of<T>, Shape(2, moment_shape(norm, matrix.shape())[0], moment_shape(norm, matrix.shape())[1]),
           {.name = "moments", .cost = cost_of_passes(matrix.shape(), 2), .columns = columns_of(norm)}, edges(matrix)),
        norm_(norm),
        running_(std::move(running)) {}

  void forward(const Call& call) const override {
    const Region<const T> x = call.input<T>(0);
    const Region<T> mean = moment(call.output<T>(), 0);
    const Region<T> variance = moment(call.output<T>(), 1);
    if constexpr (std::same_as<D, Cuda>) {
      if (norm_ != Norm::Batch && x.size() > 0) return Backend<D>::row_moments(x, norm_ == Norm::Layer, mean, variance);
    }
    if (norm_ == Norm::Rms) {
      fill<T, D>(mean, 0);
    } else {
      // The sum is of distances from the first term, so its rounding follows the spread of the terms, not their size.
      const Source<T> first = terms() > 0 ? Source<T>(sliced(x, norm_ == Norm::Batch ? 0 : 1, 0, 1)) : Source<T>(0);
      map<T, D>(Distance{}, x.shape(), {x, first}, {mean});
      map<T, D>(MeanFromDistances{terms()}, mean.shape(), {mean, first}, {mean});
    }
    map<T, D>(SquaredDistance{}, x.shape(), {x, mean}, {variance});
    divide<T, D>(variance, static_cast<T>(terms()));
  }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int /*input*/) const override { return 1; }
  [[nodiscard]] bool has_effect() const override { return running_.has_value(); }

  void list_effect_targets(List<Node*>& targets) const override {
    if (!running_) return;
    targets.push_back(running_->mean.get());
    targets.push_back(running_->variance.get());
  }

  void commit(const Call& call) override {
    const std::optional<RunningStatistics> running = std::exchange(running_, std::nullopt);
    if (!running) return;
    const auto move = [&](ParameterImpl& parameter, int which, double correction) {
      const Region<T> latest = moment(call.output<T>(), which);
      const Region<T> average = parameter.edit<T>();
      map<T, D>(MoveAverage{running->momentum, correction}, latest.shape(), {average, latest},
                {{average, Write::Assign, parameter.rounding(which)}});
    };
    move(*running->mean, 0, 1);
    move(*running->variance, 1, terms() / (terms() - 1));
  }

 private:
  [[nodiscard]] double terms() const { return static_cast<double>(inputs[0].shape()[norm_ == Norm::Batch ? 0 : 1]); }

  Norm norm_;
  std::optional<RunningStatistics> running_;
};

}  // namespace slimgrad::detail
