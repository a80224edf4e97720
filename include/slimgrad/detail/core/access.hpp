#pragma once

#include <utility>

namespace slimgrad::detail {

/// The engine's only way to reach the private members of the public classes, each of which names it as a friend. A call
/// is well-formed only for a class that has the member, so concepts can test for it.
struct Access {
  /// Calls the constructor that takes an Access first.
  template <class X, class... Arguments>
  static X make(Arguments&&... arguments) {
    return X(Access{}, std::forward<Arguments>(arguments)...);
  }

  // Tensors, Parameters and handles.

  template <class X>
  static auto edge(const X& x) -> decltype(x.edge()) {
    return x.edge();
  }

  template <class X>
  static auto impl(const X& x) -> decltype(x.impl()) {
    return x.impl();
  }

  template <class X>
  static auto& place_of_impl(X& parameter) {
    return parameter.impl_;
  }

  // What a RuleCall, a Gradient, a communicator or a MemoryProfile wraps.

  template <class X>
  static const auto& inner(const X& x) {
    return x.inner_;
  }

  // The library's own rules and policies.

  template <class Rule, class Shape>
  static auto layout(const Rule& rule, const Shape& shape) -> decltype(rule.layout(shape)) {
    return rule.layout(shape);
  }

  template <class Policy, class D>
  static auto open_store(const Policy& policy, D device) -> decltype(policy.open_store(device)) {
    return policy.open_store(device);
  }

  template <class Policy, class D>
  static auto cost_per_byte(const Policy& policy, D device) -> decltype(policy.cost_per_byte(device)) {
    return policy.cost_per_byte(device);
  }

  template <class Policy, class Values, class Estimator>
  static auto search(const Policy& policy, Values values, Estimator& estimator)
      -> decltype(policy.search(values, estimator)) {
    return policy.search(values, estimator);
  }

  template <class Policy>
  static auto listed(Policy& policy) -> decltype(policy.listed()) {
    return policy.listed();
  }

  template <class Policy, class Parameter>
  static auto rule_for(Policy& policy, const Parameter& parameter) -> decltype(policy.rule_for(parameter)) {
    return policy.rule_for(parameter);
  }

  template <class Policy>
  static auto skipped(Policy& policy) -> decltype(policy.skipped()) {
    return policy.skipped();
  }
  template <class Policy>
  static auto erased(Policy& policy) -> decltype(policy.erased()) {
    return policy.erased();
  }
};

}  // namespace slimgrad::detail
