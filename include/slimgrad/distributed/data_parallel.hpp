#pragma once

#include <concepts>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "slimgrad/distributed/joint_step.hpp"
#include "slimgrad/train/backward.hpp"

namespace slimgrad {
namespace detail {

/// A policy for one process, or a reference to one.
template <class Policy>
concept HeldPolicy = UpdatePolicy<std::remove_reference_t<Policy>> && !RunsItsOwnSteps<std::remove_cvref_t<Policy>>;

}  // namespace detail

namespace update {

/// Gives `inner` the mean of all ranks' gradients. Under InBackward each rank keeps the optimizer state of its own
/// share of the weights, updates that share, and gets the rest from the others. An lvalue policy is referred to.
template <Device D, detail::HeldPolicy Inner>
class DataParallel {
  using Policy = std::remove_reference_t<Inner>;

 public:
  DataParallel(const detail::Communicator<D>& communicator, Inner inner)
      : collectives_(&collectives_of(communicator)), inner_(std::forward<Inner>(inner)) {}

  // The rest is for the library.

  static constexpr bool runs_its_own_steps = true;

  template <Device On, SavePolicy Save>
  void run(const Save& save, std::span<const detail::Edge> roots) const {
    static_assert(
        std::same_as<On, D>,
        "slimgrad: a loss on sg::Cpu needs an sg::MpiCommunicator, and one on sg::Cuda an sg::NcclCommunicator");
    if (team().size == 1) return Backward<Save, Policy>(save, inner()).template run<D>(roots);
    team().together([&] {
      detail::InnerPolicyOf<D, Policy> policy(inner(), team());
      detail::JointStep<D>(*collectives_, policy).run(roots, detail::borrowed_tag<D>(save));
    });
  }

  template <std::invocable<const detail::Wishes&> Use>
  auto with_wishes(const Use& use) const {
    if (team().size == 1) return detail::with_wishes(inner(), use);
    return use(detail::InnerPolicyOf<D, Policy>(inner(), team()));
  }

  /// Gives out the shares that a checkpoint's state is loaded into.
  [[nodiscard]] auto dealer() const {
    return [this, dealer = detail::Dealer(team())](const detail::Slot& slot) mutable {
      const detail::Treatment treated = detail::treatment_under(inner(), slot);
      return team().size > 1 && treated.has_rule() ? dealer.deal(slot, treated, true) : detail::Share();
    };
  }

  [[nodiscard]] Policy& inner() const { return std::get<0>(inner_); }

 private:
  [[nodiscard]] detail::Team& team() const { return collectives_->team; }

  detail::Collectives* collectives_;
  mutable std::tuple<Inner> inner_;
};

template <Device D, detail::HeldPolicy Inner>
DataParallel(const detail::Communicator<D>&, Inner&&) -> DataParallel<D, Inner>;

}  // namespace update

/// Averages the gradients that the ranks have stored, and gives them to the inner policy, which must have groups.
template <Device D, detail::HeldPolicy Inner>
void step(const update::DataParallel<D, Inner>& policy) {
  if (policy.inner().listed().empty())
    detail::fail<ValueError>(
        "step: the policy lists no parameters; give it sg::group(model, rule) in place of the rule");
  backward(Tensor<float, D>::zeros({}), save::Keep{}, policy);
}

}  // namespace slimgrad
