#pragma once

// The hooks of sg::DetectAnomaly.

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/graph/call.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"
#include "slimgrad/detail/storage/device_info.hpp"

namespace slimgrad::detail {

struct Graph;
struct Link;

/// Where an op was built.
struct OpOrigin {
  std::vector<std::uintptr_t> calls;
  const char* formula = nullptr;  // Of an element-wise expression.
};

/// Sees every operand of one pass, and can then say where a number that is not finite came from.
class PassChecker {
 public:
  PassChecker() = default;
  PassChecker(const PassChecker&) = delete;
  PassChecker& operator=(const PassChecker&) = delete;
  virtual ~PassChecker() = default;

  virtual void before_forward(int v, const Call& call) = 0;
  virtual void after_backward(int v, const Call& call) = 0;
  /// Each of these gives a sentence, or nothing if all is finite. `data` is the value of the root's vertex.
  [[nodiscard]] virtual std::string explain_root(const Link& root, void* data) = 0;
  [[nodiscard]] virtual std::string explain_gradients() const = 0;
};

/// What the engine calls inside a DetectAnomaly. Only a file that makes one compiles the code behind these.
struct AnomalyMode {
  std::unique_ptr<OpOrigin> (*capture_origin)();
  const char* (*formula)(std::string_view function, std::initializer_list<const char*> arguments);
  std::unique_ptr<PassChecker> (*check_pass)(const Graph& graph, const DeviceInfo& device);
};

/// Null unless this thread is inside a DetectAnomaly.
[[gnu::noinline]] inline const AnomalyMode*& anomaly_mode() {
  return thread_wide<"anomaly mode", const AnomalyMode*>();
}

/// The text of a call in an element-wise expression, or null outside a DetectAnomaly.
[[gnu::noinline]] inline const char* formula_of_call(std::string_view function,
                                                     std::initializer_list<const char*> arguments) {
  const AnomalyMode* const mode = anomaly_mode();
  return mode != nullptr ? mode->formula(function, arguments) : nullptr;
}

}  // namespace slimgrad::detail
