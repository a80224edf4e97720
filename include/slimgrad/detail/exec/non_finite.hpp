#pragma once

// Finding and reporting gradients that are NaN or infinite.

#include <string>
#include <string_view>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/graph/anomaly.hpp"
#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/plan/update_requirements.hpp"
#include "slimgrad/detail/storage/readback_buffer.hpp"

namespace slimgrad::detail {

/// What a pass has found to be NaN or infinite.
struct Findings {
  /// Of the parameters with such a gradient, the one that was constructed last, since it is usually nearest to the
  /// cause.
  const ParameterImpl* parameter = nullptr;
  std::string cause{};  // From a DetectAnomaly.

  void add(const ParameterImpl& bad) {
    if (parameter == nullptr || precedes(*parameter, bad)) parameter = &bad;
  }

  /// Throws a NonFiniteError that starts with `what`, and ends with the cause or with how to find it.
  [[noreturn, gnu::cold, gnu::noinline]] void report(std::string_view what, bool partial = false) const {
    constexpr const char* advice =
        "To find the op that it came from, build and run the step inside the scope of an sg::DetectAnomaly(model)";
    const char* const otherwise = anomaly_mode() == nullptr ? advice : "Every op gave finite numbers";
    NonFiniteError error(join({what, ". ", cause.empty() ? otherwise : cause.c_str()}));
    error.partial = partial;
    if (parameter != nullptr) error.parameter = name_of(*parameter);
    throw error;
  }

  /// Throws if a step that has run to its end found anything.
  void check_step(std::string_view who) const {
    if (parameter == nullptr && cause.empty()) return;
    if (parameter == nullptr)
      report(join({who, ": a gradient is not finite. The step ran to its end, and stored it"}), true);
    report(
        join({who, ": the gradient of ", describe(*parameter),
              " is not finite, or overflows its rule. The step was partial: ",
              "each element with such a gradient has kept its weight and its state, or under a rule of your own was ",
              "given a gradient of 0, and all the others were updated"}),
        true);
  }
};

/// A flag for each parameter of a step, which its rule raises in place of using a gradient that is not finite.
class UpdateFlags {
 public:
  explicit UpdateFlags(const DeviceInfo& device) : readback_(device) {}

  UpdateFlags(const UpdateFlags&) = delete;
  UpdateFlags& operator=(const UpdateFlags&) = delete;
  ~UpdateFlags() {
    for (ParameterImpl* parameter : watched_) parameter->non_finite = nullptr;
  }

  void watch(ParameterImpl& parameter, const UpdateIntent& intent) {
    if (!intent.only_stores) watched_.push_back(&parameter)->non_finite = &readback_.add<int>();
  }

  /// Waits for the device, unless nothing is watched.
  void collect(Findings& findings) {
    readback_.wait();
    for (ParameterImpl* parameter : watched_) {
      if (*parameter->non_finite != 0) findings.add(*parameter);
    }
  }

 private:
  ReadbackBuffer readback_;
  List<ParameterImpl*> watched_;
};

}  // namespace slimgrad::detail
