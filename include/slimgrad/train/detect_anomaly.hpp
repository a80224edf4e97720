#pragma once

#include <utility>

#include "slimgrad/detail/exec/anomaly_finder.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {

/// Finds where a NaN or an infinity comes from, like torch.autograd.detect_anomaly. While it exists, this thread's ops
/// remember where they were built, and its passes check every value and gradient. A loss, a gradient of a parameter or
/// a read that is not finite then throws a NonFiniteError that names the op, its layer and its line. Steps are slower,
/// and use no slabs.
class DetectAnomaly {
 public:
  template <detail::OnDemand Demand = detail::OnDemand{}>
  DetectAnomaly()
      : current_(detail::anomaly_mode()), outer_(std::exchange(current_, detail::finding_anomalies<Demand>())) {}

  /// Messages call the model's parameters by their field paths.
  template <Module M>
  explicit DetectAnomaly(const M& model) : DetectAnomaly() {
    detail::view_of(model);
  }

  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;
  ~DetectAnomaly() { current_ = outer_; }

 private:
  const detail::AnomalyMode*& current_;
  const detail::AnomalyMode* outer_;
};

}  // namespace slimgrad
