#pragma once

#include "slimgrad/detail/plan/update_requirements.hpp"

namespace slimgrad::detail {

/// Some or all of a parameter's gradient.
struct GradientSlab {
  ParameterImpl* parameter;
  Layout place;  // Its position within the parameter.
  void* values;  // Dense.
  int worker = 0;
  void* scratch = nullptr;
  const Layout* state_place = nullptr;  // Its position in this process's state, or null for all of that state.
  bool has_begun = true;                // Whether the parameter has been through `begin_update`.
  bool is_sparse = false;               // The values are those of the parameter's `rows`.
};

/// Where a pass sends complete gradients.
class GradientConsumer {
 public:
  /// Takes a whole gradient. `fresh` is the buffer that the pass allocated for it, or is empty if the pass accumulated
  /// into the parameter's stored gradient.
  virtual void take_whole(ParameterImpl& parameter, const UpdateIntent& intent, Buffer fresh) = 0;
  /// The same for a sparse gradient. `fresh` has taken in the rows that were stored. Only a consumer whose policy has
  /// allowed for one is given one.
  virtual void take_rows(ParameterImpl& /*parameter*/, const UpdateIntent& /*intent*/, RowGradient /*fresh*/) {}

  virtual void begin_slabs(ParameterImpl& parameter) = 0;

  /// Several workers call this at the same time, unless the consumer `takes_turns`.
  virtual void take_slab(const GradientSlab& slab) = 0;

  /// Whether slabs must come on the calling thread, in an order that follows from the chain alone.
  [[nodiscard]] virtual bool takes_turns() const { return false; }

  /// Called when forward has passed its checks, and before anything has changed.
  virtual void begin_backward() {}

  /// Called between the ops of backward, for work that goes on in the background.
  virtual void poll() {}

 protected:
  ~GradientConsumer() = default;
};

}  // namespace slimgrad::detail
