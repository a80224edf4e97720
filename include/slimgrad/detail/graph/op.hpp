#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/graph/anomaly.hpp"
#include "slimgrad/detail/graph/node.hpp"

namespace slimgrad::detail {

/// A bit set over an op's first 32 inputs.
using InputSet = std::uint32_t;

inline constexpr int input_set_size = 32;
inline constexpr InputSet all_inputs = ~InputSet{0};

constexpr InputSet input_bit(int i) { return i < input_set_size ? InputSet{1} << i : 0; }

/// What backward reads to produce the gradient of one input, like PyTorch's `save_for_backward`.
struct Needs {
  bool differentiable = true;
  InputSet inputs = 0;
  bool output = false;
};

inline constexpr Needs no_gradient{.differentiable = false};

/// Whether an op can make some columns (positions of the last axis) of its result without the rest.
enum class Columns : std::uint8_t {
  None,
  Source,  // Yes, from a whole input and those columns of a weight, as in a matmul.
  Local,   // Yes, from those columns of its inputs. Its scratch shrinks in proportion.
};

/// The `cut_axis` of an input that every slab sees whole.
inline constexpr int uncut = -1;

/// An op that runs in slabs has at most this many inputs.
inline constexpr int max_column_inputs = 16;

/// How the slabs make the gradient of an input that is not cut.
enum class Uncut : std::uint8_t {
  Summed,    // Each has a term of it.
  Once,      // The first makes all of it, as for the bias of a matmul whose terms are cut.
  Disjoint,  // Each makes its own elements.
};

/// How `sg::grad` writes an op's gradients as more ops. Most stand for one class. See grad/derivatives.hpp.
enum class Form : std::uint8_t {
  Opaque,       // With its own backward, so they cannot be differentiated again.
  Final,        // It is such a gradient.
  Multilinear,  // It is linear in each input that has a gradient, and takes those in any layout.
  Copy,
  Elementwise,
  Matmul,
  Convolution,
  MaxPool,
  Gather,
  ScatterAdd,
  Concat,
  Softmax,
  Normalize,
  LogitSummary,
  RowMaxima,
  Divergence,
  Partial,
  Assemble,
};

/// What the scheduler may assume about an op.
struct Traits {
  std::string_view name;
  double cost = 0;        // Of forward, in multiply-adds.
  bool cheap = false;     // Recomputing it takes about as long as reading it back.
  InputSet in_place = 0;  // Inputs that may share a buffer with the result, and their gradients with the result's.
  InputSet gradient_over_value = 0;  // Inputs whose gradients may be written over their own values.
  bool separate_gradients = false;   // Backward runs once per input, last first, so operands die sooner.
  Columns columns = Columns::None;
  bool reduces_columns = false;   // It can run with Cut::Terms.
  bool is_activation = false;     // It is an element-wise function of one input, and runs on operands of any shape.
  bool takes_activation = false;  // See `Op::fused_with`.
  InputSet weights = 0;  // Matrices that it multiplies by. It can read them in any Format, and a slab of one by itself.
  /// Its result is the rows of input 0 that input 1 names. With Cut::Terms its backward makes a slab of those rows.
  bool looks_up_rows = false;
  bool is_sparse = false;  // It does that, and its table's gradient may be a list of those rows.
  Form form = Form::Opaque;
  std::size_t forward_scratch = 0;
  std::size_t backward_scratch = 0;
};

/// One element read or written costs about this many multiply-adds of a matmul.
inline constexpr double cost_per_element = 16;

inline double cost_of_passes(const Shape& shape, int passes) {
  return cost_per_element * passes * static_cast<double>(shape.elements());
}

/// The tag of the innermost `saving` call that is running on this thread.
inline std::shared_ptr<const SaveTag>& current_save_tag() {
  return thread_wide<"save tag", std::shared_ptr<const SaveTag>>();
}

class SaveScope {
 public:
  explicit SaveScope(std::shared_ptr<const SaveTag> tag) : outer_(std::exchange(current_save_tag(), std::move(tag))) {}
  SaveScope(const SaveScope&) = delete;
  SaveScope& operator=(const SaveScope&) = delete;
  ~SaveScope() { current_save_tag() = std::move(outer_); }

 private:
  std::shared_ptr<const SaveTag> outer_;
};

/// A faster way for one device to run one op, such as a vendor's library. The op's own code is its fallback, and the
/// oracle of its tests. It is given whole operands, and may read and overwrite only what the op declares.
class NativeKernel {
 public:
  NativeKernel() = default;
  NativeKernel(const NativeKernel&) = delete;
  NativeKernel& operator=(const NativeKernel&) = delete;
  virtual ~NativeKernel() = default;

  /// The bytes that it needs at `Call::scratch`. The memory plan counts them.
  [[nodiscard]] virtual std::size_t workspace_bytes(bool backward) const = 0;
  virtual void forward(const Call& call) const = 0;
  virtual void backward(const Call& call) const = 0;

  /// It may lack the gradient of an input that follows from no parameter. If `grad` asks for that, the op's own code
  /// runs.
  [[nodiscard]] virtual bool differentiates(int /*input*/) const { return true; }
};

/// A recipe for a value. Its kernels are pure, so they may run any number of times.
class Op : public Node {
 public:
  Traits traits;  // Fixed once a Tensor holds the op.
  std::shared_ptr<const SaveTag> save_tag = current_save_tag();
  const std::unique_ptr<OpOrigin> origin = anomaly_mode() != nullptr ? anomaly_mode()->capture_origin() : nullptr;
  bool is_gradient = false;  // It is a result of `sg::grad`.
  bool is_bypassed = false;  // An op that was given it reads its input instead.

  [[gnu::noinline]] Op(Type element, const Shape& shape, const Traits& declared, std::vector<Edge>&& operands,
                       Kind what = Kind::Op)
      : Node(what, element, shape, std::move(operands)), traits(declared) {}

  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  [[gnu::noinline]] ~Op() override = default;

  /// Has `kernel` run in the place of `forward` and `backward`.
  void use_native_kernel(std::unique_ptr<const NativeKernel> kernel) {
    traits.columns = Columns::None;
    traits.reduces_columns = false;
    traits.forward_scratch = kernel->workspace_bytes(false);
    own_backward_scratch_ = std::exchange(traits.backward_scratch, kernel->workspace_bytes(true));
    native_ = std::move(kernel);
  }

  void run_forward(const Call& call) const { native_ ? native_->forward(call) : forward(call); }
  void run_backward(const Call& call) const {
    InputSet wanted = 0;
    for (int i = 0; native_ && i < std::ssize(call.inputs); ++i)
      wanted |= call.inputs[i].gradient != nullptr ? input_bit(i) : 0;
    is_native_for(wanted) ? native_->backward(call) : backward(call);
  }

  /// The scratch that `run_backward` needs for the gradients of any inputs, and not only those of parameters.
  [[nodiscard]] std::size_t backward_scratch_for(InputSet wanted) const {
    return !native_ || is_native_for(wanted) ? traits.backward_scratch : own_backward_scratch_;
  }

  virtual void forward(const Call& call) const = 0;
  [[nodiscard]] virtual Needs needs(int /*input*/) const { return no_gradient; }
  virtual void backward(const Call& /*call*/) const {}

  /// Throws the op's error for an out-of-range id. An op that calls `check_ids` overrides it.
  virtual void reject_id(Index /*id*/) const {}
  /// The same for an op that calls `Checks::expect_values`.
  virtual void reject_values() const {}

  /// The axis of an input that is cut along with the columns.
  [[nodiscard]] virtual int cut_axis(Cut /*cut*/, int /*input*/) const { return uncut; }

  /// With Cut::Terms, merges one worker's partial result (the only input) into the result of the earlier workers.
  virtual void merge(const Call& /*call*/) const {}

  /// With Cut::Terms, completes the result once it has every slab's terms.
  virtual void finish(const Call& /*call*/) const {}

  [[nodiscard]] virtual Uncut uncut_gradient(Cut /*cut*/, int /*input*/) const { return Uncut::Summed; }

  /// If each row of the result follows from that row of some inputs and from the whole of the others, the former.
  [[nodiscard]] virtual std::optional<InputSet> row_inputs() const { return std::nullopt; }

  /// If input 1 has an id for each row of input 0, the id of rows that have no effect, whose results may be left as 0.
  [[nodiscard]] virtual std::optional<Index> skipped_id() const { return std::nullopt; }

  /// With Traits::is_sparse, the id of the row that gets no gradient.
  [[nodiscard]] virtual std::optional<Index> padding_id() const { return std::nullopt; }

  /// If the op runs with Cut::Groups, the rows of input 1 that each group has. Otherwise 0.
  [[nodiscard]] virtual Index group_length() const { return 0; }

  /// With Cut::Groups, prepares the scratch for all the slabs. Returns how many rows come before each group, and then
  /// their total.
  [[nodiscard]] virtual std::vector<Index> sort_into_groups(const Call& /*call*/) const { return {}; }

  /// With Traits::takes_activation, a new op that has this one's inputs and applies `activation` to its result. It must
  /// not outlive `activation`.
  [[nodiscard]] virtual Edge fused_with(const Op& /*activation*/) const { return {}; }

  /// Whether it is a log_softmax, whose readers may go to its input instead.
  [[nodiscard]] virtual bool normalizes_logits() const { return false; }

  /// Whether the op updates running statistics, as batch norm does. That side effect is committed once, when the first
  /// pass that computes the op has succeeded.
  [[nodiscard]] virtual bool has_effect() const { return false; }
  virtual void list_effect_targets(List<Node*>& /*targets*/) const {}
  virtual void commit(const Call& /*call*/) {}

 private:
  [[nodiscard]] bool is_native_for(InputSet wanted) const {
    for (int i = 0; native_ && i < std::ssize(inputs); ++i) {
      if ((wanted & input_bit(i)) != 0 && !native_->differentiates(i)) return false;
    }
    return native_ != nullptr;
  }

  std::unique_ptr<const NativeKernel> native_;
  std::size_t own_backward_scratch_ = 0;
};

[[noreturn, gnu::cold]] inline void refuse_second_derivative(const Op& op) {
  fail<ValueError>(op.traits.name, ": it has no second derivative, so a gradient that came through it cannot be ",
                   "differentiated again; write it with other ops, or pass that gradient through sg::detach");
}

}  // namespace slimgrad::detail
