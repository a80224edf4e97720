#pragma once

#include <initializer_list>

#include "slimgrad/update/selection.hpp"

namespace slimgrad::update {

/// Adds each gradient to the one that its parameter stores, for `sg::step` to apply later.
class Accumulate {
 public:
  Accumulate() = default;

  /// Only for these; the rest are frozen for the call.
  template <Module M>
  explicit Accumulate(const M& chosen) : selection_(parameters(chosen)) {}

  explicit Accumulate(std::initializer_list<ParameterHandle> chosen) : selection_({chosen.begin(), chosen.size()}) {}

  [[nodiscard]] Intent intend(const detail::Slot& parameter) const {
    return {.wanted = selection_.contains(parameter)};
  }

  template <Real T, Device D>
  void update(const Gradient<T, D>& /*gradient*/) const {}

  [[nodiscard]] const detail::Slots& listed() const { return selection_.listed(); }

 private:
  detail::Selection selection_;
};

}  // namespace slimgrad::update
