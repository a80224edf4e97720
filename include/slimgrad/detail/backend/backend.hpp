#pragma once

#include <cstddef>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/storage/raw_memory.hpp"

namespace slimgrad::detail {

/// What a device provides. Every op is written over these primitives, whose contracts are in cpu.hpp.
template <Device D>
struct Backend;

/// What the system says of a device's memory.
struct SystemUse {
  std::size_t total = 0;
  std::size_t pooled = 0;  // Idle bytes in the device's own pool.
};

}  // namespace slimgrad::detail
