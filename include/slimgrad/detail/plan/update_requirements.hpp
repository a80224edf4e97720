#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

struct Graph;

/// What an update policy will do with one parameter, declared before anything runs.
struct UpdateIntent {
  bool wanted = true;
  bool keeps_gradient = true;
  std::size_t state_bytes = 0;    // Optimizer state that the update will allocate.
  bool takes_slabs = false;       // Whether the gradient may come in slabs, on several threads at once.
  Index grain = 1;                // Slabs may start and end only at multiples of this many elements.
  std::size_t scratch_bytes = 0;  // Held during the update. A slab gets a proportional part.
  bool only_stores = false;       // The policy never looks at the gradient.
  bool upcasts = false;           // A new gradient of a low-precision parameter is to be float.
  // For an offloaded parameter: its state, which is not in `state_bytes`, and the room for the piece that is updated.
  std::size_t offloaded_bytes = 0;
  std::size_t window_bytes = 0;
  std::size_t row_bytes = 0;  // The room in which one row of a sparse gradient is updated, or 0 if it cannot be.
};

/// Memory that an update policy holds throughout backward.
struct UpdateBuffers {
  std::size_t bytes = 0;
  std::string_view name{};  // For the plan's report.
};

/// All that planning needs to know of an update policy.
class UpdateRequirements {
 public:
  ParameterImpls extra;  // Parameters to update even if the graph lacks them.
  std::optional<double> max_norm;
  std::int64_t* skipped = nullptr;  // If set, a step that is not finite is counted here, and does not throw.

  [[nodiscard]] virtual UpdateIntent intend(const ParameterImpl& parameter) const = 0;

  [[nodiscard]] virtual UpdateBuffers update_buffers(const Graph& /*graph*/) const { return {}; }

 protected:
  UpdateRequirements() = default;
  UpdateRequirements(const UpdateRequirements&) = default;
  ~UpdateRequirements() = default;
};

}  // namespace slimgrad::detail
