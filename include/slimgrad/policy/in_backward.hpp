#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "slimgrad/detail/graph/selection.hpp"
#include "slimgrad/policy/update_policy.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {
namespace detail {

/// A rule, or a reference to one.
template <class R>
concept HeldRule = Rule<std::remove_cvref_t<R>>;

template <HeldRule R>
struct Group {
  Selection selection;
  R rule;
};

}  // namespace detail

/// A parameter group for `InBackward` or `step`: some parameters (a list, a module or one Parameter) and their rule. An
/// lvalue rule is held by reference, so later changes to its settings take effect; an rvalue is owned.
template <Module M, detail::HeldRule R>
detail::Group<R> group(const M& chosen, R&& rule) {
  return {detail::Selection(detail::parameters_of(detail::weight_fields(chosen))), std::forward<R>(rule)};
}

template <detail::HeldRule R>
detail::Group<R> group(std::initializer_list<ParameterHandle> chosen, R&& rule) {
  return {detail::Selection(detail::parameters_of(chosen)), std::forward<R>(rule)};
}

namespace update {

/// An update policy that fuses the optimizer step into backward: it runs each parameter's rule as soon as its gradient
/// is complete, and frees the gradient.
template <detail::HeldRule... Rules>
class InBackward {
 public:
  /// Uses one rule for every parameter.
  template <detail::HeldRule R>
    requires(sizeof...(Rules) == 1)
  explicit InBackward(R&& rule) : groups_(detail::Group<Rules>{{}, std::forward<R>(rule)}...) {}

  /// Uses each group's rule. A parameter in none of the groups is frozen for the call.
  explicit InBackward(detail::Group<Rules>... groups) : groups_(std::move(groups)...) {
    for_each_group([this](const auto& group) {
      for (const auto& parameter : group.selection.listed()) {
        int count = 0;
        this->for_each_group([&](const auto& other) { count += other.selection.contains(*parameter) ? 1 : 0; });
        if (count == 1) continue;
        detail::fail<ValueError>("group: the parameter of shape ", parameter->shape(), " is in ", count,
                                 " groups but may be in only one");
      }
    });
  }

  /// The same policy with the gradients scaled down to a joint norm of at most `max`. This is exact and stores no
  /// gradients, so the step runs twice: first only to measure.
  [[nodiscard]] InBackward clip_norm(double max) const {
    detail::check_max_norm("clip_norm", max);
    InBackward clipped = *this;
    clipped.max_norm_ = max;
    return clipped;
  }

  /// The same policy, but a step that would throw NonFiniteError adds 1 to `count` and returns. If its loss or its
  /// clipping norm was bad it updates nothing, and otherwise all but the elements whose gradients were.
  [[nodiscard]] InBackward skip_non_finite(std::int64_t& count) const {
    InBackward skipping = *this;
    skipping.skipped_ = &count;
    return skipping;
  }

  // The UpdatePolicy interface; see docs/extending.md.

  [[nodiscard]] std::optional<double> max_norm() const { return max_norm_; }

  [[gnu::noinline]] [[nodiscard]] detail::ParameterImpls begin_step() const {
    detail::ParameterImpls waiting;
    for_each_group([&](const auto& group) {
      if constexpr (requires { group.rule.check(); }) group.rule.check();
      for (const auto& parameter : group.selection.listed()) {
        if (parameter->has_gradient()) waiting.push_back(parameter);
      }
    });
    return waiting;
  }

  [[nodiscard]] Intent intend(const detail::ParameterImpl& parameter) const {
    const std::optional<detail::RuleSpec> rule = rule_for(parameter);
    if (!rule) return {.wanted = false, .keeps_gradient = false};
    const Intent intent{.keeps_gradient = false, .opaque = detail::intent_of_rule(*rule, parameter)};
    if (parameter.state.partition) parameter.state.partition->refuse(parameter.state.rule, parameter.shape());
    return intent;
  }

  template <Real T, Device D>
  void update(const Gradient<T, D>& gradient) const {
    const detail::GradientSlab& part = detail::Access::inner(gradient);
    with_rule(*part.parameter, [&]<Rule R>(const R& rule) {
      if constexpr (detail::AppliesOn<R, D, T>) detail::apply_rule<R, T, D>(rule, part, gradient.scale());
    });
  }

 private:
  friend detail::Access;

  [[nodiscard]] std::int64_t* skipped() const { return skipped_; }

  [[nodiscard]] std::optional<detail::RuleSpec> rule_for(const detail::ParameterImpl& parameter) const {
    std::optional<detail::RuleSpec> spec;
    with_rule(parameter, [&](const auto& rule) { spec = detail::spec_of(rule, parameter); });
    return spec;
  }

  template <class Visit>
    requires(std::invocable<Visit, const Rules&> && ...)
  void with_rule(const detail::ParameterImpl& parameter, Visit visit) const {
    for_each_group([&](const auto& group) {
      if (group.selection.contains(parameter)) visit(group.rule);
    });
  }

  [[nodiscard]] detail::ParameterImpls listed() const {
    detail::ParameterImpls all;
    for_each_group([&](const auto& group) {
      all.insert(all.end(), group.selection.listed().begin(), group.selection.listed().end());
    });
    return all;
  }

  template <class Visit>
    requires(std::invocable<Visit, const detail::Group<Rules>&> && ...)
  void for_each_group(Visit visit) const {
    std::apply([&](const auto&... groups) { (visit(groups), ...); }, groups_);
  }

  std::tuple<detail::Group<Rules>...> groups_;
  std::optional<double> max_norm_;
  std::int64_t* skipped_ = nullptr;
};

template <detail::HeldRule R>
InBackward(R&&) -> InBackward<R>;

}  // namespace update
}  // namespace slimgrad
