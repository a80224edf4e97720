#pragma once

#include <algorithm>
#include <memory>

#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

class ProcessGroup;

/// How an array is sharded over the ranks of a process group, block-cyclically: `unit` elements to each in turn,
/// starting with rank `first`. A rank stores its units end to end. By default one process has it all.
struct ShardSpec {
  ProcessGroup* group = nullptr;
  int rank = 0;
  int ranks = 1;
  int first = 0;
  Index elements = 0;
  Index unit = 1;
  Index grain = 1;  // Some state has one number for this many elements.

  explicit operator bool() const { return group != nullptr; }

  /// Chooses the unit: a whole row if rows divide evenly enough, since a slab of rows or of columns then has a regular
  /// part for every rank.
  static Index even_unit(const Shape& shape, Index grain, int ranks) {
    const Index count = shape.elements();
    const auto is_even = [&](Index length) { return count % (length * ranks) == 0 || count / length / ranks >= 32; };
    const Index row = shape.rank() > 1 && count > 0 ? count / shape[0] : 0;
    if (row >= 64 && row % grain == 0 && is_even(row)) return row;
    Index length = round_up(4096, grain);
    while (length % (2 * grain) == 0 && !is_even(length)) length /= 2;
    return length;
  }

  [[nodiscard]] int owner(Index position) const { return static_cast<int>((position / unit + first) % ranks); }

  /// How many of the elements before `position` a rank has.
  [[nodiscard]] Index before(int holder, Index position) const {
    const Index start = (holder - first + ranks) % ranks * unit;
    return position / (unit * ranks) * unit + std::clamp<Index>(position % (unit * ranks) - start, 0, unit);
  }

  /// Where this rank's `index`th element lies in the whole.
  [[nodiscard]] Index position(Index index) const {
    return (index / unit * ranks + (rank - first + ranks) % ranks) * unit + index % unit;
  }

  /// The ShardSpec of one buffer of the parameter's optimizer state.
  [[nodiscard]] ShardSpec of_state(const Shape& state) const {
    ShardSpec result = *this;
    result.elements = state.elements();
    if (result.elements != elements)
      result.unit = unit >= elements ? std::max<Index>(result.elements, 1) : unit / grain;
    return result;
  }

  /// The shape of this rank's shard of a state buffer.
  [[nodiscard]] Shape held(const Shape& state) const {
    return group != nullptr ? Shape(of_state(state).before(rank, state.elements())) : state;
  }
};

/// A ShardSpec, as a parameter's optimizer state holds it.
class ShardedPartition final : public StatePartition {
 public:
  const ShardSpec shard;

  explicit ShardedPartition(const ShardSpec& spec) : shard(spec) {}

  [[nodiscard]] Shape held(const Shape& whole) const override { return shard.held(whole); }

  [[noreturn]] void refuse(std::string_view rule, const Shape& parameter) const override {
    fail<ValueError>(rule, ": this rank has only its share of the state of the parameter of shape ", parameter,
                     "; use update::DataParallel, or save a checkpoint and load it whole");
  }
};

inline Partition partition_for(const ShardSpec& shard) {
  return shard ? std::make_shared<ShardedPartition>(shard) : nullptr;
}

/// The result converts to false if this process has all of the state.
inline ShardSpec shard_of(const OptimizerState& state) {
  return state.partition ? static_cast<const ShardedPartition&>(*state.partition).shard : ShardSpec();
}

}  // namespace slimgrad::detail
