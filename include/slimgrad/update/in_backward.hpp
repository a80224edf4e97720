#pragma once

#include <initializer_list>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "slimgrad/optim/apply_rule.hpp"
#include "slimgrad/schedule/gradient_norm.hpp"
#include "slimgrad/update/selection.hpp"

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

/// Some parameters (a list, a module or one Parameter) and their rule. An lvalue rule is referred to, so later changes
/// to its settings count; an rvalue is owned.
template <Module M, detail::HeldRule R>
detail::Group<R> group(const M& chosen, R&& rule) {
  return {detail::Selection(parameters(chosen)), std::forward<R>(rule)};
}

template <detail::HeldRule R>
detail::Group<R> group(std::initializer_list<ParameterHandle> chosen, R&& rule) {
  return {detail::Selection({chosen.begin(), chosen.size()}), std::forward<R>(rule)};
}

namespace update {

/// Runs each parameter's rule the moment its gradient is complete, and frees the gradient.
template <detail::HeldRule... Rules>
class InBackward {
 public:
  /// One rule for every parameter.
  template <detail::HeldRule R>
    requires(sizeof...(Rules) == 1)
  explicit InBackward(R&& rule) : groups_(detail::Group<Rules>{{}, std::forward<R>(rule)}...) {}

  /// A parameter in none of the groups is frozen for the call.
  explicit InBackward(detail::Group<Rules>... groups) : groups_(std::move(groups)...) {
    for_each_group([this](const auto& group) {
      for (const auto& slot : group.selection.listed()) {
        int count = 0;
        this->for_each_group([&](const auto& other) { count += other.selection.contains(*slot) ? 1 : 0; });
        if (count == 1) continue;
        detail::fail<ValueError>("group: the parameter of shape ", slot->shape(), " is in ", count,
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

  // The rest is the UpdatePolicy interface.

  [[nodiscard]] std::optional<double> max_norm() const { return max_norm_; }

  [[gnu::noinline]] [[nodiscard]] detail::Slots begin_step() const {
    detail::Slots waiting;
    for_each_group([&](const auto& group) {
      detail::check_rule(group.rule);
      for (const auto& slot : group.selection.listed()) {
        if (slot->gradient) waiting.push_back(slot);
      }
    });
    return waiting;
  }

  [[nodiscard]] Intent intend(const detail::Slot& parameter) const {
    Intent intent{.wanted = false, .keeps_gradient = false};
    with_rule(parameter, [&](const auto& rule) { intent = detail::intent_of_rule(rule, parameter); });
    if (intent.wanted && parameter.state.share) {
      detail::fail<ValueError>(parameter.state.rule,
                               ": this rank has only its share of the state of the parameter of shape ",
                               parameter.shape(), "; use update::DataParallel, or save a checkpoint and load it whole");
    }
    return intent;
  }

  template <Device D>
  void begin_slabs(detail::Slot& slot) const {
    with_rule(slot, [&](const auto& rule) { detail::begin_update<D>(slot, rule.name, rule.state(slot.shape())); });
  }

  template <Real T, Device D>
  void update(const Gradient<T, D>& gradient) const {
    with_rule(*part_of(gradient).slot, [&]<Rule R>(const R& rule) {
      if constexpr (detail::AppliesOn<R, D, T>) detail::apply_rule(rule, gradient);
    });
  }

  // For DataParallel.

  template <class Visit>
    requires(std::invocable<Visit, const Rules&> && ...)
  void with_rule(const detail::Slot& slot, Visit visit) const {
    for_each_group([&](const auto& group) {
      if (group.selection.contains(slot)) visit(group.rule);
    });
  }

  [[nodiscard]] detail::Slots listed() const {
    detail::Slots all;
    for_each_group([&](const auto& group) {
      all.insert(all.end(), group.selection.listed().begin(), group.selection.listed().end());
    });
    return all;
  }

 private:
  template <class Visit>
    requires(std::invocable<Visit, const detail::Group<Rules>&> && ...)
  void for_each_group(Visit visit) const {
    std::apply([&](const auto&... groups) { (visit(groups), ...); }, groups_);
  }

  std::tuple<detail::Group<Rules>...> groups_;
  std::optional<double> max_norm_;
};

template <detail::HeldRule R>
InBackward(R&&) -> InBackward<R>;

}  // namespace update
}  // namespace slimgrad
