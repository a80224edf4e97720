#pragma once

#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "slimgrad/lm/finetune_options.hpp"

namespace slimgrad::lm::detail {

/// The rule of a run, for a model's trainable parameters.
class Rules {
 public:
  template <Module M>
  Rules(const M& model, const FinetuneOptions& options)
      : optimizer_(options.optimizer), decay_(options.weight_decay), clip_(options.clip) {
    for (const ParameterHandle& each : parameters(model)) {
      if (each.trainable()) (each.shape().rank() > 1 ? matrices_ : vectors_).push_back(each);
    }
  }

  /// Calls `use` with the rule.
  template <std::copy_constructible Use>
  auto with_rule(double lr, Use use) const {
    if (optimizer_ == Optimizer::AdamW) return use(AdamW{.lr = lr});
    if (optimizer_ == Optimizer::AdamW8bit) return use(AdamW8bit{.lr = lr});
    // Its steps are usually a share of a weight's size, and an adapter starts at zero. This makes them absolute, as
    // Adam's are.
    return use(Adafactor{.lr = lr, .eps2 = 1});
  }

  /// Calls `use` with the group of matrices and that of vectors.
  template <std::copy_constructible Use>
  auto with_groups(double lr, Use use) const {
    return with_rule(lr, [&](auto rule) {
      auto decaying = rule;
      decaying.weight_decay = decay_;
      rule.weight_decay = 0;
      return use(group(matrices_, std::move(decaying)), group(vectors_, std::move(rule)));
    });
  }

  /// Calls `use` with the policy that updates inside backward.
  template <std::copy_constructible Use>
  auto with_policy(double lr, Use use) const {
    return with_groups(lr, [&](auto... groups) { return use(clipped(update::InBackward{groups...})); });
  }

  template <UpdatePolicy Update>
  [[nodiscard]] Update clipped(const Update& update) const {
    return clip_ > 0 ? update.clip_norm(clip_) : update;
  }

  [[nodiscard]] std::size_t elements() const {
    std::size_t count = 0;
    for (const auto* kind : {&matrices_, &vectors_}) {
      for (const ParameterHandle& each : *kind) count += each.size();
    }
    return count;
  }

  [[nodiscard]] std::size_t state_bytes(std::size_t element_bytes) const {
    std::size_t bytes = 0;
    for (const auto* kind : {&matrices_, &vectors_}) {
      for (const ParameterHandle& each : *kind) {
        for (const RuleState& state : with_rule(0, [&](const auto& rule) { return rule.state(each.shape()); }))
          bytes += state.shape.elements() * (state.holds_bytes ? 1 : element_bytes);
      }
    }
    return bytes;
  }

 private:
  Optimizer optimizer_;
  double decay_;
  double clip_;
  std::vector<ParameterHandle> matrices_, vectors_;
};

}  // namespace slimgrad::lm::detail
