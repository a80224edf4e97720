#pragma once

#include <cstddef>
#include <cstdint>

#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

/// How an op sees a weight that is in a Format or off the device: through scratch that lasts for one instruction.
struct WeightWindow {
  enum class Kind : std::uint8_t {
    Whole,  // It holds the elements from `first` to `end`, at their usual strides.
    Slabs,  // Each worker's holds `columns` positions of `axis` at a time, with its rows `pitch` elements apart.
    Rows,   // The rows that an embedding wants go straight to its result.
  };

  Kind kind = Kind::Whole;
  bool decodes = false;  // Otherwise the op reads the stored format.
  Index first = 0;
  Index end = 0;
  int axis = 0;
  int workers = 1;
  Index columns = 0;
  Index pitch = 0;
  Layout stored{};  // For Slabs, where the link's elements are in the value as it is stored.
  std::size_t fetched_bytes = 0;
  std::size_t decoded_bytes = 0;

  [[nodiscard]] std::size_t bytes() const { return workers * (fetched_bytes + decoded_bytes); }
};

/// The stored bytes behind some consecutive elements of a parameter, and where those elements are in a compact copy of
/// them. If the value is stored transposed, the elements must be whole rows.
struct Extract {
  std::size_t offset;
  Runs stored;
  Index skipped = 0;
  Runs elements;

  Extract(const ParameterImpl& parameter, Index first, Index end) {
    const auto bytes = [&](Index count) { return static_cast<Index>(parameter.stored_bytes(count)); };
    if (parameter.coding.transposed) {
      const Index width = parameter.shape()[1];
      const Index rows = (end - first) / width;
      offset = bytes(first / width);
      stored = {width, bytes(rows), bytes(parameter.shape()[0])};
      elements = {rows, width, 1, rows};
    } else {
      skipped = first % parameter.block();
      offset = bytes(first - skipped);
      stored.length = bytes(round_up(end - first + skipped, parameter.block()));
      elements.length = end - first;
    }
  }

  [[nodiscard]] std::size_t bytes() const { return stored.count * stored.length; }
};

}  // namespace slimgrad::detail
