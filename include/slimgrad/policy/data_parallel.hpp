#pragma once

#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "slimgrad/detail/distributed/parallel_updater.hpp"
#include "slimgrad/policy/update_policy.hpp"

namespace slimgrad {

namespace detail {

/// A policy for one process, or a reference to one.
template <class Policy>
concept HeldPolicy = UpdatePolicy<std::remove_reference_t<Policy>> && !ErasesItself<std::remove_cvref_t<Policy>>;

/// The policy inside a DataParallel, whose steps all ranks take together.
template <Device D, UpdatePolicy Inner>
class ErasedParallelPolicy final : public ErasedPolicy<D, Inner> {
 public:
  Collectives& collectives;
  std::optional<ParameterImpls> fields;  // All of the model's fields. Set only by `sg::step`, which has no graph.

  ErasedParallelPolicy(Collectives& ranks, Inner& inner) : ErasedPolicy<D, Inner>(inner), collectives(ranks) {}

  void with_updater(bool runs, FunctionRef<void(Updater&)> use) override {
    if (collectives.group.size == 1 && !fields) return with_local_updater<D>(*this, use);
    with_parallel_updater<D>(collectives, *this, fields.value_or(ParameterImpls()), runs, use);
  }
};

}  // namespace detail

namespace update {

/// The update policy for data-parallel training: it gives `inner` the mean of all ranks' gradients. Under InBackward
/// each rank keeps the optimizer state of its own shard of the weights, as in ZeRO, updates that shard, and gets the
/// rest from the others. An lvalue `inner` is held by reference.
template <Device D, detail::HeldPolicy Inner>
class DataParallel {
 public:
  DataParallel(const detail::Communicator<D>& communicator, Inner inner)
      : collectives_(detail::Access::inner(communicator)), inner_(std::forward<Inner>(inner)) {}

 private:
  friend detail::Access;

  [[nodiscard]] detail::ErasedParallelPolicy<D, std::remove_reference_t<Inner>> erased() const {
    return {*collectives_, std::get<0>(inner_)};
  }

  detail::Collectives* collectives_;
  mutable std::tuple<Inner> inner_;
};

template <Device D, detail::HeldPolicy Inner>
DataParallel(const detail::Communicator<D>&, Inner&&) -> DataParallel<D, Inner>;

}  // namespace update

}  // namespace slimgrad
