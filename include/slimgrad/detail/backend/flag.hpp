#pragma once

#include "slimgrad/detail/backend/lane.hpp"
#include "slimgrad/detail/core/attributes.hpp"

namespace slimgrad::detail {

/// How a kernel reports something rare without a target of its own: any of its threads may raise the flag, which is in
/// pinned memory. A null flag ignores that.
struct Flag {
  int* raised = nullptr;

  template <std::copy_constructible Mask>
  SLIMGRAD_FN void raise_if(Mask lanes) const {
    if (raised == nullptr || !any_lane(lanes)) return;
#ifdef __CUDA_ARCH__
    *raised = 1;
#else
    __atomic_store_n(raised, 1, __ATOMIC_RELAXED);
#endif
  }
};

}  // namespace slimgrad::detail
