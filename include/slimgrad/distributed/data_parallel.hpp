#pragma once

#include <concepts>
#include <functional>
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
    run_jointly(roots, detail::borrowed_tag<D>(save), {});
  }

  /// A step with no graph, in which all of `fields` have a part.
  void run(const detail::Slots& fields) const {
    const auto nothing = Tensor<float, D>::zeros({});
    run_jointly({&detail::edge_of(nothing), 1}, detail::borrowed_tag<D>(save::Keep{}), fields);
  }

  template <std::invocable<const detail::Wishes&> Use>
  auto with_wishes(const Use& use) const {
    if (team().size == 1) return detail::with_wishes(inner(), use);
    return use(detail::InnerPolicyOf<D, Policy>(inner(), team()));
  }

  /// Gives out the shares that a checkpoint's state is loaded into.
  [[nodiscard]] std::function<detail::Share(const detail::Slot&)> dealer() const {
    return [this, dealer = detail::Dealer(team())](const detail::Slot& slot) mutable {
      const detail::Treatment treated = detail::treatment_under(inner(), slot);
      return treated.has_rule() ? dealer.deal(slot, treated, true) : detail::Share();
    };
  }

 private:
  void run_jointly(std::span<const detail::Edge> roots, const detail::SaveTag& save,
                   const detail::Slots& fields) const {
    team().together([&] {
      detail::InnerPolicyOf<D, Policy> policy(inner(), team(), fields);
      detail::JointStep<D>(*collectives_, policy).run(roots, save);
    });
  }

  [[nodiscard]] Policy& inner() const { return std::get<0>(inner_); }
  [[nodiscard]] detail::Team& team() const { return collectives_->team; }

  detail::Collectives* collectives_;
  mutable std::tuple<Inner> inner_;
};

template <Device D, detail::HeldPolicy Inner>
DataParallel(const detail::Communicator<D>&, Inner&&) -> DataParallel<D, Inner>;

}  // namespace update

/// Makes all of the model the same on every rank, averages any gradients that the ranks have stored, and gives those to
/// the inner policy.
template <Module M, Device D, detail::HeldPolicy Inner>
void step(const M& model, const update::DataParallel<D, Inner>& policy) {
  detail::Slots fields;
  for (const NamedParameter& field : detail::all_fields(model)) fields.push_back(detail::Access::slot(field.second));
  policy.run(fields);
}

}  // namespace slimgrad
