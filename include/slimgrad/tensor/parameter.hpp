#pragma once

#include <memory>
#include <utility>

#include "slimgrad/detail/exec/assign.hpp"
#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {

/// A mutable leaf of the graph, such as a weight. It owns its value, gradient and optimizer state. It is move-only, and
/// is shared only through `tied()`.
template <Element T = float, Device D = Cpu>
class Parameter : public detail::Readable<Parameter<T, D>, T, D> {
 public:
  /// Holds nothing, like the bias of a Linear that has none. Module helpers skip it.
  Parameter() = default;

  /// Evaluates `value` at once, unless it is a lazy initializer such as `zeros` or `randn`.
  Parameter(Tensor<T, D> value)
      : impl_(std::make_shared<detail::ParameterImpl>(detail::type_of<T>, value.shape(), detail::device_info<D>)) {
    detail::assign_parameter<T, D>(*impl_, detail::edge_of(value));
  }

  template <detail::TensorOf<T, D> X>
    requires(!std::same_as<X, Tensor<T, D>> && !std::derived_from<X, Parameter>)
  Parameter(const X& expression) : Parameter(Tensor<T, D>(expression)) {}

  Parameter(Parameter&&) noexcept = default;
  Parameter(const Parameter&) = delete;             // Share on purpose with tied(), or copy with Tensor(parameter).
  Parameter& operator=(const Parameter&) = delete;  // Share on purpose with tied(), or copy with assign().
  [[gnu::noinline]] ~Parameter() = default;

  /// A Parameter that is assigned over a running statistic becomes a running statistic too.
  Parameter& operator=(Parameter&& other) noexcept {
    if (impl_ && impl_->statistic && other.impl_) other.impl_->make_statistic();
    impl_ = std::move(other.impl_);
    return *this;
  }

  /// Whether it holds anything.
  explicit operator bool() const { return impl_ != nullptr; }

  [[nodiscard]] const Shape& shape() const { return impl()->shape(); }

  /// Replaces the value. The gradient and the optimizer state stay.
  void assign(Tensor<T, D> value) { detail::assign_parameter<T, D>(*impl(), detail::edge_of(value)); }

  /// Whether a gradient is stored.
  [[nodiscard]] bool has_grad() const { return impl_ && impl_->has_gradient(); }

  /// A dense copy of the stored gradient. Throws ValueError if there is none.
  [[nodiscard]] Tensor<T, D> grad() const {
    if (!has_grad()) {
      detail::fail<ValueError>("grad: the parameter of shape ", shape(), " has no gradient; only backward with ",
                               "update::Accumulate stores one, and step frees it");
    }
    return detail::Access::make<Tensor<T, D>>(detail::copy_of_gradient<T, D>(*impl_));
  }

  /// Frees the stored gradient.
  void clear_grad() { impl()->clear_gradient(); }

  /// Freezes or unfreezes the parameter. Running statistics and integers are never trainable.
  void set_trainable(bool trainable) { impl()->set_trainable(trainable); }
  [[nodiscard]] bool trainable() const { return impl_ && impl_->trainable; }

  /// A second Parameter with the same value, gradient and optimizer state, for weight tying.
  [[nodiscard]] Parameter tied() const {
    impl()->was_tied = true;
    return {detail::Access{}, impl()};
  }

 private:
  friend detail::Access;

  Parameter(detail::Access /*key*/, std::shared_ptr<detail::ParameterImpl> impl) : impl_(std::move(impl)) {}

  [[nodiscard]] const std::shared_ptr<detail::ParameterImpl>& impl() const {
    if (!impl_) detail::fail<ValueError>("Parameter: it is empty or was moved from; construct it from a Tensor first");
    return impl_;
  }

  [[gnu::noinline]] [[nodiscard]] detail::Edge edge() const { return detail::edge_to(impl()); }

  std::shared_ptr<detail::ParameterImpl> impl_;
};

template <TensorLike X>
Parameter(const X&) -> Parameter<detail::ScalarOf<X>, detail::DeviceOf<X>>;

/// A shared reference to a Parameter of any element type and device, as `sg::parameters` returns.
class ParameterHandle {
 public:
  template <Element T, Device D>
  ParameterHandle(const Parameter<T, D>& parameter) : impl_(detail::Access::impl(parameter)) {}

  [[nodiscard]] const Shape& shape() const { return impl_->shape(); }
  [[nodiscard]] Index size() const { return shape().elements(); }
  [[nodiscard]] bool trainable() const { return impl_->trainable; }
  [[nodiscard]] bool has_grad() const { return impl_->has_gradient(); }
  void set_trainable(bool trainable) const { impl_->set_trainable(trainable); }

  /// Replaces the value. `value` must have the parameter's element type and device.
  template <TensorLike X>
  void assign(X&& value) const {
    as<detail::ScalarOf<X>, detail::DeviceOf<X>>().assign(std::forward<X>(value));
  }

  /// The Parameter itself, tied to the original. Throws ValueError if it has another type or device.
  template <Element T = float, Device D = Cpu>
  [[nodiscard]] Parameter<T, D> as() const {
    if (impl_->type != detail::type_of<T>) {
      detail::fail<ValueError>("ParameterHandle: the parameter of shape ", shape(), " holds ",
                               detail::name_of(impl_->type), ", not ", detail::name_of(detail::type_of<T>));
    }
    if (impl_->device != detail::device_info<D>) {
      detail::fail<ValueError>("ParameterHandle: the parameter of shape ", shape(), " is on ", impl_->device.name,
                               ", not ", detail::Backend<D>::name);
    }
    return detail::Access::make<Parameter<T, D>>(impl_);
  }

  friend bool operator==(const ParameterHandle&, const ParameterHandle&) = default;

 private:
  friend detail::Access;

  ParameterHandle(detail::Access /*key*/, std::shared_ptr<detail::ParameterImpl> impl) : impl_(std::move(impl)) {}

  [[nodiscard]] const std::shared_ptr<detail::ParameterImpl>& impl() const { return impl_; }

  std::shared_ptr<detail::ParameterImpl> impl_;
};

}  // namespace slimgrad
