#pragma once

#include "slimgrad/detail/plan/update_requirements.hpp"

namespace slimgrad::detail {

/// Some or all of a parameter's gradient.
struct GradientSlab {
  ParameterImpl* parameter;
  Layout place;  // Within the parameter.
  void* values;  // Dense.
  int worker = 0;
  void* scratch = nullptr;
  const Layout* state_place = nullptr;  // Within the state that this process holds, unless it is all of it.
  bool has_begun = true;                // Whether the parameter has been readied for its update.
};

/// Where a pass sends complete gradients.
class GradientConsumer {
 public:
  /// `fresh` is the buffer that the pass made, and is empty if it added to the parameter's own.
  virtual void take_whole(ParameterImpl& parameter, const UpdateIntent& intent, Buffer fresh) = 0;
  virtual void begin_slabs(ParameterImpl& parameter) = 0;

  /// Workers call this at the same time, unless it `takes_turns`.
  virtual void take_slab(const GradientSlab& slab) = 0;

  /// Whether slabs must come on the calling thread, in an order that follows from the chain alone.
  [[nodiscard]] virtual bool takes_turns() const { return false; }

  /// Forward has passed its checks, and nothing has changed yet.
  virtual void begin_backward() {}

  /// Called between the ops of backward, for work that goes on in the background.
  virtual void poll() {}

 protected:
  ~GradientConsumer() = default;
};

}  // namespace slimgrad::detail
