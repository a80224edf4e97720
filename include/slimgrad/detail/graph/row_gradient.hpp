#pragma once

#include <cstddef>
#include <cstdint>

#include "slimgrad/detail/storage/buffer.hpp"

namespace slimgrad::detail {

/// A sparse gradient of a matrix: `count` different rows, in no order. The buffers may have room for more.
struct RowGradient {
  Buffer values;  // Never in low precision, since they are sums.
  Buffer ids;
  Index count = 0;

  explicit operator bool() const { return static_cast<bool>(values); }

  [[nodiscard]] Index capacity() const { return static_cast<Index>(ids.bytes() / sizeof(std::int64_t)); }
  [[nodiscard]] std::size_t bytes() const { return values.bytes() + ids.bytes(); }
};

}  // namespace slimgrad::detail
