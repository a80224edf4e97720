#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "slimgrad/detail/exec/step_driver.hpp"
#include "slimgrad/policy/accumulate.hpp"
#include "slimgrad/policy/keep.hpp"
#include "slimgrad/policy/update_policy.hpp"
#include "slimgrad/train/advice.hpp"

namespace slimgrad {
namespace detail {

/// A loss, followed by the Tensors to keep.
template <Element T, Device D>
struct Keeping {
  using Loss = Tensor<T, D>;

  std::vector<Edge> roots;
  std::vector<HeldEdge> holders{roots.begin(), roots.end()};  // They keep the roots' cached values alive.
};

template <class X>
concept Objective = TensorLike<X> || requires { typename X::Loss; };

template <class X>
concept Keepable = TensorLike<X> || TensorLike<typename X::value_type>;

template <Device D, TensorLike X>
void add_root(std::vector<Edge>& roots, const X& tensor) {
  require_same_device<Tensor<float, D>, X>();
  require_tensor<X>();
  roots.push_back(edge_of(TensorFor<X>(tensor)));
}

template <Device D, Element T>
void add_root(std::vector<Edge>& roots, const std::vector<Tensor<T, D>>& tensors) {
  for (const Tensor<T, D>& tensor : tensors) add_root<D>(roots, tensor);
}

template <class Save, class Update>
consteval void require_policies() {
  static_assert(SavePolicy<Save> && UpdatePolicy<Update>,
                "slimgrad: backward takes the loss, then a save policy such as sg::save::Keep{}, then an update policy "
                "such as sg::update::InBackward{rule}");
}

inline namespace engine {

/// Runs one step, and returns the loss as a constant.
template <Device D>
Edge train(std::span<const Edge> roots, const SaveTag& save, AnyUpdatePolicy& policy) {
  // Made first, so that nothing can fail once the step is complete.
  const Node& loss = *roots[0].node;
  const Edge result = make_edge<Leaf>(loss.type, loss.shape());
  try {
    run_step<D>(roots, save, policy);
  } catch (AllocationFailure& error) {
    advise<D>(error, roots, policy);
    throw;
  }
  result.node->value = loss.value;
  return result.viewed(roots[0].layout);
}
SLIMGRAD_ENTRY_FOR_DEVICES(train);

}  // namespace engine

/// Calls `use(type of the loss, roots)`, with the loss as the first root.
template <Objective X, class Use>
auto with_roots(const X& objective, Use use) {
  const auto checked = [&]<TensorLike Loss>(std::type_identity<Loss> type, std::span<const Edge> roots) {
    require_real<Loss>();
    if (roots[0].shape().elements() != 1) {
      fail<ShapeError>("backward: the loss has shape ", roots[0].shape(),
                       " but must be one number; reduce it with sg::sum or sg::mean");
    }
    return use(type, roots);
  };
  if constexpr (TensorLike<X>) {
    const TensorFor<X>& loss = objective;
    return checked(std::type_identity<TensorFor<X>>(), std::span(&edge_of(loss), 1));
  } else {
    return checked(std::type_identity<typename X::Loss>(), objective.roots);
  }
}

}  // namespace detail

/// Bundles a loss with other `tensors` (Tensors, or vectors of them), such as logits for a metric. Pass the result to
/// `backward` as the loss: they are then computed in the same pass, and can be read after the update.
template <TensorLike X, detail::Keepable... Kept>
detail::Keeping<detail::ScalarOf<X>, detail::DeviceOf<X>> keeping(const X& loss, const Kept&... tensors) {
  std::vector<detail::Edge> roots{detail::edge_of(detail::TensorFor<X>(loss))};
  (detail::add_root<detail::DeviceOf<X>>(roots, tensors), ...);
  return {std::move(roots)};
}

/// Runs the forward and backward passes of a loss with one element, and returns the loss as a constant Tensor. `save`
/// decides how activations are kept for backward, and `update` what is done with each gradient. By default gradients
/// accumulate in the parameters, as in PyTorch.
template <detail::Objective X, class Save = save::Keep, class Update = update::Accumulate>
auto backward(const X& loss, const Save& save = {}, Update&& update = {}) {
  using Policy = std::remove_reference_t<Update>;
  detail::require_policies<Save, Policy>();
  return detail::with_roots(loss, [&]<TensorLike Loss>(std::type_identity<Loss>, std::span<const detail::Edge> roots) {
    using D = detail::DeviceOf<Loss>;
    if constexpr (SavePolicy<Save> && UpdatePolicy<Policy>) {
      auto policy = detail::erase<D>(update);
      return detail::tensor_like<Loss>(detail::train<D>(roots, detail::borrowed_tag<D>(save), policy));
    } else {
      return Loss();
    }
  });
}

}  // namespace slimgrad
