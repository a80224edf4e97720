#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/core/list.hpp"
#include "slimgrad/graph/node.hpp"

namespace slimgrad::detail {

/// A set of an op's first 32 inputs.
using InputSet = std::uint32_t;

inline constexpr InputSet all_inputs = ~InputSet{0};

constexpr InputSet input_bit(int i) { return i < 32 ? InputSet{1} << i : 0; }

/// What an op needs to produce the gradient of one input.
struct Needs {
  bool differentiable = true;
  InputSet inputs = 0;
  bool output = false;
};

inline constexpr Needs no_gradient{.differentiable = false};

/// What the scheduler may assume about an op.
struct Traits {
  std::string_view name;
  double cost = 0;     // Of forward, in multiply-adds.
  bool cheap = false;  // Redoing it takes about as long as reading it back.
  /// Inputs that may share a buffer with the result; likewise their gradients with the result's or with their values.
  InputSet in_place = 0;
  bool separate_gradients = false;  // One call for each input, the last first, so that operands die sooner.
  std::size_t forward_scratch = 0;
  std::size_t backward_scratch = 0;
};

/// One element read or written costs about this many multiply-adds of a matrix product.
inline constexpr double cost_per_element = 16;

inline double cost_of_passes(const Shape& shape, int passes) {
  return cost_per_element * passes * static_cast<double>(shape.elements());
}

/// The tag of the innermost `saving` call that is running on this thread.
inline std::shared_ptr<const SaveTag>& current_save_tag() {
  thread_local std::shared_ptr<const SaveTag> tag;
  return tag;
}

/// A recipe for a value. Its kernels are pure, so they may run any number of times.
class Op : public Node {
 public:
  const Traits traits;
  const std::shared_ptr<const SaveTag> save_tag = current_save_tag();

  Op(Type element, const Shape& shape, const Traits& declared, std::vector<Edge> operands, Kind what = Kind::Op)
      : Node(what, element, shape, std::move(operands)), traits(declared) {}

  virtual void forward(const Call& call) const = 0;

  [[nodiscard]] virtual Needs needs(int /*input*/) const { return no_gradient; }
  virtual void backward(const Call& /*call*/) const {}

  /// An effect on statistics, which is committed once, when the first pass that computes this op has succeeded.
  [[nodiscard]] virtual bool has_effect() const { return false; }
  virtual void list_effect_targets(List<Node*>& /*targets*/) const {}
  virtual void commit(const Call& /*call*/) {}
};

}  // namespace slimgrad::detail
