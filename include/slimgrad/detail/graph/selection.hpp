#pragma once

#include <algorithm>

#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

inline namespace engine {

/// Sorts parameters in order of construction, and removes duplicates.
template <OnDemand = OnDemand{}>
ParameterImpls in_order(ParameterImpls parameters) {
  std::sort(parameters.begin(), parameters.end(), [](const auto& a, const auto& b) { return precedes(*a, *b); });
  parameters.erase(std::unique(parameters.begin(), parameters.end()), parameters.end());
  return parameters;
}
SLIMGRAD_ENTRY(in_order<>);

}  // namespace engine

/// Some parameters, or by default all.
class Selection {
 public:
  Selection() = default;

  template <OnDemand Demand = OnDemand{}>
  explicit Selection(ParameterImpls chosen) : everything_(false), parameters_(in_order<Demand>(std::move(chosen))) {}

  [[gnu::noinline]] [[nodiscard]] bool contains(const ParameterImpl& parameter) const {
    const auto found = std::partition_point(parameters_.begin(), parameters_.end(),
                                            [&](const auto& own) { return precedes(*own, parameter); });
    return everything_ || (found != parameters_.end() && found->get() == &parameter);
  }

  /// The parameters that were chosen explicitly, in order of construction.
  [[nodiscard]] const ParameterImpls& listed() const { return parameters_; }

 private:
  bool everything_ = true;
  ParameterImpls parameters_;
};

}  // namespace slimgrad::detail
