#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/graph/leaf.hpp"
#include "slimgrad/detail/graph/parameter_id.hpp"

namespace slimgrad::detail {

/// Says which part of a parameter's optimizer state this process holds, when that is not all of it.
class StatePartition {
 public:
  /// The shape of the part of a buffer of this shape.
  [[nodiscard]] virtual Shape held(const Shape& whole) const = 0;

  /// Throws, for a policy that needs all of the state.
  [[noreturn]] virtual void refuse(std::string_view rule, const Shape& parameter) const = 0;

 protected:
  ~StatePartition() = default;
};

using Partition = std::shared_ptr<const StatePartition>;

inline Shape held_part(const StatePartition* partition, const Shape& whole) {
  return partition ? partition->held(whole) : whole;
}

struct StateBuffer {
  std::string name;
  Shape shape;  // The full shape, even if the buffer is only this process's part.
  Type type;
  Buffer buffer;
};

/// What a rule remembers about one parameter.
struct OptimizerState {
  std::string rule;
  std::int64_t steps = 0;
  std::vector<StateBuffer> buffers;
  Partition partition{};  // Set only if there are buffers.
};

/// What an update policy remembers about a parameter's value from one step to the next.
class PolicyRecord {
 public:
  /// The record now belongs to another parameter, to which the value has been moved.
  virtual void on_transfer() noexcept = 0;

 protected:
  ~PolicyRecord() = default;
};

/// All that belongs to one parameter. Tied Parameters share one ParameterImpl.
class ParameterImpl final : public Leaf {
 public:
  const DeviceInfo& device;
  ParameterId id;
  std::uint64_t version = 0;  // Goes up whenever the value changes.
  std::uint64_t edits = 0;    // In-place changes. It seeds stochastic rounding, so checkpoints and transfers keep it.
  Buffer gradient;
  OptimizerState state;
  std::shared_ptr<PolicyRecord> record;
  bool trainable;
  bool statistic = false;
  bool was_tied = false;

  ParameterImpl(Type element, const Shape& shape, const DeviceInfo& home)
      : Leaf(element, shape, Kind::Parameter), device(home), trainable(element != Type::Int64) {}

  void set_trainable(bool wanted) { trainable = wanted && !statistic && type != Type::Int64; }

  void make_statistic() noexcept {
    statistic = true;
    trainable = false;
  }

  /// Attributes its buffers to this parameter, after they have been moved here from another.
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
    set(LazyInitializer{});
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

  /// The stochastic rounding of the latest edit. `salt` tells apart the buffers that change together.
  [[nodiscard]] StochasticRounding rounding(std::uint32_t salt = 0) const {
    return StochasticRounding::of(edits, salt);
  }

  template <Arithmetic T>
  Region<T> edit() {
    begin_edit();
    return region<T>(value.data(), layout);
  }
};

using ParameterImpls = std::vector<std::shared_ptr<ParameterImpl>>;

inline Edge edge_to(const std::shared_ptr<ParameterImpl>& parameter) {
  return {parameter, parameter->layout, parameter->version};
}

}  // namespace slimgrad::detail
