#pragma once

#include <initializer_list>

#include "slimgrad/detail/graph/selection.hpp"
#include "slimgrad/policy/update_policy.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad::update {

/// The default update policy, and PyTorch's behaviour: it adds each gradient to the one that its parameter stores, for
/// `sg::step` to apply later.
class Accumulate {
 public:
  Accumulate() = default;

  /// Accumulates only for the chosen parameters; the rest are frozen for the call.
  template <Module M>
  explicit Accumulate(const M& chosen) : selection_(detail::parameters_of(detail::weight_fields(chosen))) {}
  explicit Accumulate(std::initializer_list<ParameterHandle> chosen) : selection_(detail::parameters_of(chosen)) {}

  /// The same policy, with the gradients that it starts for bfloat16 parameters stored as float. Their sums are then
  /// exact where they would be right only on average, and take twice the memory.
  [[nodiscard]] Accumulate in_float() const {
    Accumulate upcasting = *this;
    upcasting.in_float_ = true;
    return upcasting;
  }

  // The UpdatePolicy interface; see docs/extending.md.

  [[nodiscard]] Intent intend(const detail::ParameterImpl& parameter) const {
    return {.wanted = selection_.contains(parameter), .opaque = {.upcasts = in_float_}};
  }

  template <Real T, Device D>
  void update(const Gradient<T, D>& /*gradient*/) const {}

 private:
  friend detail::Access;

  [[nodiscard]] const detail::ParameterImpls& listed() const { return selection_.listed(); }

  detail::Selection selection_;
  bool in_float_ = false;
};

}  // namespace slimgrad::update
