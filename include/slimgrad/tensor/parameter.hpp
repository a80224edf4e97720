#pragma once

#include <memory>
#include <utility>

#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

/// Gives the slot the value of `source`. A fill stays a fill, and a buffer that nothing else holds is taken over.
template <Element T, Device D>
[[gnu::cold]] void assign_slot(Slot& slot, Tensor<T, D>&& source) {
  const Edge& edge = edge_of(source);
  if (edge.shape() != slot.shape()) {
    fail<ShapeError>("assign: the value has shape ", edge.shape(), " but the parameter has ", slot.shape());
  }
  Node& node = *edge.node;
  const bool whole = node.type == slot.type && node.bytes() == slot.bytes() && edge.layout.is_dense();
  if (const auto* fill = node.is_leaf() ? &static_cast<Leaf&>(node).fill() : nullptr; whole && fill && *fill) {
    slot.set(**fill);
  } else if (const auto view = read_view<T, D>(edge); whole && edge.node.use_count() == 1 && !node.value.is_shared()) {
    slot.set(std::move(node.value));
    slot.value.repurpose(slot.purpose(Category::Parameter, "assign"));
  } else if (slot.value) {
    copy<Computed<T>, D>(slot.shape(), view, slot.edit<Computed<T>>());
  } else {
    slot.set(copy_of<T, D>(view, slot.purpose(Category::Parameter, "assign")));
  }
  ++slot.version;
}

}  // namespace detail

/// A leaf that can change. It owns its value, gradient and optimizer state, and is shared only by `tied()`.
template <Element T = float, Device D = Cpu>
class Parameter : public detail::Readable<Parameter<T, D>, T, D> {
 public:
  /// Holds nothing, like the bias of a Linear that has none. Module helpers skip it.
  Parameter() = default;

  /// Evaluates `value` at once, unless it is a constant or random fill.
  Parameter(Tensor<T, D> value)
      : slot_(std::make_shared<detail::Slot>(detail::type_of<T>, value.shape(), detail::device_info<D>)) {
    detail::assign_slot(*slot_, std::move(value));
  }

  template <detail::TensorOf<T, D> X>
    requires(!std::same_as<X, Tensor<T, D>> && !std::derived_from<X, Parameter>)
  Parameter(const X& expression) : Parameter(Tensor<T, D>(expression)) {}

  Parameter(Parameter&&) noexcept = default;
  Parameter(const Parameter&) = delete;             // Share on purpose with tied(), or copy with Tensor(parameter).
  Parameter& operator=(const Parameter&) = delete;  // Share on purpose with tied(), or copy with assign().
  [[gnu::noinline]] ~Parameter() = default;

  /// What replaces a statistic becomes one.
  Parameter& operator=(Parameter&& other) noexcept {
    if (slot_ && slot_->statistic && other.slot_) other.slot_->make_statistic();
    slot_ = std::move(other.slot_);
    return *this;
  }

  /// Whether it holds anything.
  explicit operator bool() const { return slot_ != nullptr; }

  [[nodiscard]] const Shape& shape() const { return slot()->shape(); }

  /// Replaces the value. The gradient and the optimizer state stay.
  void assign(Tensor<T, D> value) { detail::assign_slot(*slot(), std::move(value)); }

  [[nodiscard]] bool has_grad() const { return slot_ && slot_->gradient; }

  /// A copy of the stored gradient.
  [[nodiscard]] Tensor<T, D> grad() const {
    if (!has_grad()) {
      detail::fail<ValueError>("grad: the parameter of shape ", shape(), " has no gradient; only backward with ",
                               "update::Accumulate stores one, and step frees it");
    }
    const View<const T> stored(slot_->gradient.as<T>(), shape());
    return detail::Access::make<Tensor<T, D>>(detail::make_edge<detail::Leaf>(
        detail::type_of<T>, shape(), detail::copy_of<T, D>(stored, slot_->purpose(Category::Activation, "grad"))));
  }

  void clear_grad() { slot()->gradient = {}; }

  /// Statistics and integers are never trainable.
  void set_trainable(bool trainable) { slot()->set_trainable(trainable); }
  [[nodiscard]] bool trainable() const { return slot_ && slot_->trainable; }

  /// The same parameter under a second name.
  [[nodiscard]] Parameter tied() const {
    slot()->was_tied = true;
    return {detail::Access{}, slot()};
  }

 private:
  friend detail::Access;

  Parameter(detail::Access /*key*/, std::shared_ptr<detail::Slot> slot) : slot_(std::move(slot)) {}

  [[nodiscard]] const std::shared_ptr<detail::Slot>& slot() const {
    if (!slot_) detail::fail<ValueError>("Parameter: it is empty or was moved from; construct it from a Tensor first");
    return slot_;
  }

  [[gnu::noinline]] [[nodiscard]] detail::Edge edge() const { return detail::edge_to(slot()); }

  std::shared_ptr<detail::Slot> slot_;
};

template <TensorLike X>
Parameter(const X&) -> Parameter<detail::ScalarOf<X>, detail::DeviceOf<X>>;

/// A Parameter of any type, as `sg::parameters` lists them.
class ParameterHandle {
 public:
  template <Element T, Device D>
  ParameterHandle(const Parameter<T, D>& parameter) : slot_(detail::Access::slot(parameter)) {}

  [[nodiscard]] const Shape& shape() const { return slot_->shape(); }
  [[nodiscard]] Index size() const { return shape().elements(); }
  [[nodiscard]] bool trainable() const { return slot_->trainable; }
  [[nodiscard]] bool has_grad() const { return static_cast<bool>(slot_->gradient); }
  void set_trainable(bool trainable) const { slot_->set_trainable(trainable); }

  template <TensorLike X>
  void assign(X&& value) const {
    as<detail::ScalarOf<X>, detail::DeviceOf<X>>().assign(std::forward<X>(value));
  }

  /// The Parameter itself, tied to the original. Throws ValueError if it has another type or device.
  template <Element T = float, Device D = Cpu>
  [[nodiscard]] Parameter<T, D> as() const {
    if (slot_->type != detail::type_of<T>) {
      detail::fail<ValueError>("ParameterHandle: the parameter of shape ", shape(), " holds ",
                               detail::name_of(slot_->type), ", not ", detail::name_of(detail::type_of<T>));
    }
    if (&slot_->device != &detail::device_info<D>) {
      detail::fail<ValueError>("ParameterHandle: the parameter of shape ", shape(), " is on ", slot_->device.name,
                               ", not ", detail::Backend<D>::name);
    }
    return detail::Access::make<Parameter<T, D>>(slot_);
  }

  friend bool operator==(const ParameterHandle&, const ParameterHandle&) = default;

 private:
  friend detail::Access;

  [[nodiscard]] const std::shared_ptr<detail::Slot>& slot() const { return slot_; }

  std::shared_ptr<detail::Slot> slot_;
};

}  // namespace slimgrad
