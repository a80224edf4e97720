#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/core/formats.hpp"
#include "slimgrad/detail/graph/leaf.hpp"
#include "slimgrad/detail/graph/parameter_id.hpp"
#include "slimgrad/detail/graph/random_state.hpp"
#include "slimgrad/detail/graph/row_gradient.hpp"
#include "slimgrad/detail/storage/residence.hpp"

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

/// The tensor of a file that a parameter was loaded from. See io/base_weights.hpp.
struct WeightOrigin;

/// How a parameter's value is stored. By default it is dense, row-major and of the parameter's type.
struct Coding {
  std::optional<Format> format = std::nullopt;
  bool transposed = false;  // Only in a user's file, and with a format that is not in blocks.

  static Coding of(Type type, std::optional<Format> format, bool transposed = false) {
    return {format == format_of(type) && !transposed ? std::nullopt : format, transposed};
  }

  friend bool operator==(const Coding&, const Coding&) = default;
};

/// All that belongs to one parameter. Tied Parameters share one ParameterImpl.
class ParameterImpl final : public Leaf {
 public:
  const DeviceInfo& device;
  ParameterId id;
  std::uint64_t version = 0;  // Goes up whenever the value changes.
  /// The key of stochastic rounding, which checkpoints and transfers keep. Its lower half counts in-place changes. In
  /// low precision its upper half is the parameter's own stream, so that no two round alike.
  std::uint64_t edits = 0;
  std::uint64_t additions = 0;  // The terms that have been rounded into the stored gradient.
  Coding coding;
  Residence residence;
  std::shared_ptr<WeightOrigin> origin;  // It holds only while `version` is `origin_version`.
  std::uint64_t origin_version = 0;
  Buffer gradient;
  RowGradient rows;  // A stored gradient is either dense or sparse.
  OptimizerState state;
  std::shared_ptr<PolicyRecord> record;
  std::string name;           // Its longest path in any module that has been walked. See `name_parameters`.
  int* non_finite = nullptr;  // During an update, where the rule's kernels report a gradient that they refused.
  double alpha = 0;           // For a LoRA layer's `b`, the alpha that the layer was built with or has loaded.
  bool trainable;
  bool statistic = false;
  bool was_tied = false;

  ParameterImpl(Type element, const Shape& shape, const DeviceInfo& home)
      : Leaf(element, shape, Kind::Parameter), device(home), trainable(element != Type::Int64) {
    if (is_low_precision(element)) start_rounding_stream(next_rounding_stream());
  }

  /// Whether the value stays in a file that no step writes to: a user's, or the one that merging has put it in.
  [[nodiscard]] bool is_lazy() const { return value.file() != nullptr && !(residence && value.file()->is_writable()); }
  [[nodiscard]] bool is_remote() const {
    return value ? detail::is_remote(device, value) : static_cast<bool>(residence);
  }
  /// Whether any kernel can use `value.data()`.
  [[nodiscard]] bool is_plain() const { return !coding.format && !is_remote(); }

  /// The bytes of `count` elements as they are stored. They must be whole blocks.
  [[nodiscard]] std::size_t stored_bytes(Index count) const {
    return coding.format ? bytes_of(*coding.format, count) : bytes_of(type, count);
  }
  [[nodiscard]] std::size_t stored_bytes() const { return stored_bytes(shape().elements()); }
  [[nodiscard]] Index block() const { return coding.format ? info_of(*coding.format).block : 1; }

  void set(Buffer data, const Coding& how = {}) {
    Leaf::set(std::move(data));
    coding = how;
  }

  void set(const LazyInitializer& lazy) {
    Leaf::set(lazy);
    coding = {};
  }

  /// Takes the value of a parameter of the same shape, type and device. The two then share a buffer.
  void share_value(const ParameterImpl& other) { set(other.value, other.coding); }

  void start_rounding_stream(std::uint64_t stream) { edits = (stream | 1) << 32; }

  /// Takes over the `edits` of a parameter that may have had another type, and so no stream.
  void continue_edits(std::uint64_t earlier) { edits = earlier >> 32 != 0 ? earlier : edits >> 32 << 32 | earlier; }

  /// The type of a gradient's elements. It is float for a low-precision parameter if the update policy asked for that.
  [[nodiscard]] Type gradient_type(const Buffer& whole) const {
    return whole.bytes() > bytes() ? computed(type) : type;
  }
  [[nodiscard]] Type gradient_type() const { return gradient_type(gradient); }

  template <Arithmetic T>
  [[nodiscard]] Region<T> stored_gradient() const {
    return {{gradient.data(), gradient_type()}, layout};
  }

  template <Arithmetic T>
  [[nodiscard]] Region<T> values_of(const RowGradient& sparse) const {
    return {sparse.values.as<T>(), Shape(sparse.count, shape()[1])};
  }

  [[nodiscard]] bool has_gradient() const { return gradient || rows; }

  void clear_gradient() {
    gradient = {};
    rows = {};
  }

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
    adopt(rows.values);
    adopt(rows.ids);
    for (const StateBuffer& each : state.buffers) adopt(each.buffer);
  }

  /// Frees all that it holds. It keeps its shape, and can be given a value again.
  void vacate() {
    set(LazyInitializer{});
    clear_gradient();
    state = {};
    ++version;
  }

  /// Call this before changing the value in place. Recipes that read it go stale.
  void begin_edit() {
    materialize();
    forget_initializer();
    ++version;
    ++edits;
  }

  /// The stochastic rounding of the latest edit. `salt` tells apart the buffers that change together.
  [[nodiscard]] StochasticRounding rounding(std::uint32_t salt = 0) const {
    return StochasticRounding::of(edits, salt);
  }

  /// The stochastic rounding of the sums in its gradient.
  [[nodiscard]] StochasticRounding gradient_rounding() const { return rounding(3); }

  /// Only for a parameter that `is_plain`.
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
