#pragma once

#include <atomic>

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
    std::atomic_ref(*raised).store(1, std::memory_order_relaxed);
#endif
  }
};

}  // namespace slimgrad::detail
