#pragma once

#include <algorithm>
#include <numeric>

#include "slimgrad/device/operands.hpp"

namespace slimgrad::detail {

/// Tests set this to run small tensors in many slabs. Ops that work in tiles follow it too.
inline Index& forced_slab_width() {
  thread_local Index width = 0;
  return width;
}

/// The number of columns in a slab, given the bytes that one column takes in the tallest operand.
/// Stored slabs lie end to end and must stay aligned, so `common` divides the bytes of a column of every such value.
inline Index slab_width(const SlabLimits& limits, Index column_bytes, Index common = 2) {
  if (forced_slab_width() > 0) return forced_slab_width();
  const Index unit = std::max<Index>(16, limits.alignment / std::gcd(limits.alignment, common));
  const auto columns_in = [&](Index bytes, Index step) {
    return bytes / std::max<Index>(column_bytes, 1) / step * step;
  };
  return std::max(std::clamp<Index>(columns_in(limits.most_bytes, unit), unit, limits.least_columns),
                  columns_in(limits.bytes, limits.least_columns));
}

/// The bytes of one position along `axis`.
inline Index column_bytes(const Shape& shape, int axis, Type type) {
  return with_length(shape, axis, 1).elements() * size_of(type);
}

}  // namespace slimgrad::detail
