#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "slimgrad/core/share.hpp"
#include "slimgrad/graph/birth.hpp"
#include "slimgrad/graph/leaf.hpp"

namespace slimgrad::detail {

struct StateBuffer {
  std::string name;
  Shape shape;  // Of the whole, if ranks share it.
  Type type;
  Buffer buffer;
};

/// What a rule remembers about one parameter.
struct OptimizerState {
  std::string rule;
  std::int64_t steps = 0;
  std::vector<StateBuffer> buffers;
  Share share{};  // Set only if there are buffers.
};

/// When a parameter was last known to be the same on all ranks of a team.
struct Agreed {
  Team* team = nullptr;
  std::uint64_t name = 0;  // The same on all of them.
  std::uint64_t version = 0;
  std::uint64_t edits = 0;
};

/// All that belongs to one parameter. Tied Parameters share a slot.
class Slot final : public Leaf {
 public:
  const DeviceInfo& device;
  Birth birth;
  std::uint64_t version = 0;  // Goes up whenever the value changes.
  std::uint64_t edits = 0;    // Changes in place. They key stochastic rounding, so checkpoints and transfers keep them.
  Buffer gradient;
  OptimizerState state;
  Agreed agreed;
  bool trainable;
  bool statistic = false;
  bool was_tied = false;

  Slot(Type element, const Shape& shape, const DeviceInfo& home)
      : Leaf(element, shape, Kind::Parameter), device(home), trainable(element != Type::Int64) {}

  void set_trainable(bool wanted) { trainable = wanted && !statistic && type != Type::Int64; }

  void make_statistic() noexcept {
    statistic = true;
    trainable = false;
  }

  /// For buffers that have come from another slot.
  void adopt_buffers() const {
    const auto adopt = [this](const Buffer& buffer) {
      if (buffer) buffer.repurpose({buffer.purpose().category, buffer.purpose().op, buffer.purpose().shape, sequence});
    };
    adopt(value);
    adopt(gradient);
    for (const StateBuffer& each : state.buffers) adopt(each.buffer);
  }

  /// Frees all that it holds. It keeps its shape, and can be given a value again.
  void vacate() {
    set(Fill{});
    gradient = {};
    state = {};
    ++version;
  }

  /// Call this before changing the value in place. Recipes that read it go stale.
  void begin_edit() {
    materialize();
    set(Buffer(value));
    ++version;
    ++edits;
  }

  /// For the latest edit. `stream` tells apart the buffers that change together.
  [[nodiscard]] Dither dither(std::uint32_t stream = 0) const { return Dither::of(edits, stream); }

  template <Arithmetic T>
  Region<T> edit() {
    begin_edit();
    return region<T>(value.data(), layout);
  }
};

inline Edge edge_to(const std::shared_ptr<Slot>& slot) { return {slot, slot->layout, slot->version}; }

}  // namespace slimgrad::detail
