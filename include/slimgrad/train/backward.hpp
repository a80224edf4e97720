#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "slimgrad/save/keep.hpp"
#include "slimgrad/schedule/visitor.hpp"
#include "slimgrad/train/advice.hpp"
#include "slimgrad/update/accumulate.hpp"

namespace slimgrad {
namespace detail {

/// A loss, followed by the Tensors to keep.
template <Element T, Device D>
struct Keeping {
  using Loss = Tensor<T, D>;

  std::vector<Edge> roots;
  std::vector<NamedEdge> names{roots.begin(), roots.end()};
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
constexpr void require_policies() {
  static_assert(SavePolicy<Save> && UpdatePolicy<Update>,
                "slimgrad: backward takes the loss, then a save policy such as sg::save::Keep{}, then an update policy "
                "such as sg::update::InBackward{rule}");
}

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

/// Pass this to `backward` as the loss, to have `tensors` (Tensors, or vectors of them) computed in the same pass and
/// readable after the update.
template <TensorLike X, detail::Keepable... Kept>
detail::Keeping<detail::ScalarOf<X>, detail::DeviceOf<X>> keeping(const X& loss, const Kept&... tensors) {
  std::vector<detail::Edge> roots{detail::edge_of(detail::TensorFor<X>(loss))};
  (detail::add_root<detail::DeviceOf<X>>(roots, tensors), ...);
  return {std::move(roots)};
}

/// Runs forward and backward, and returns the loss as a constant Tensor.
template <detail::Objective X, class Save = save::Keep, class Update = update::Accumulate>
auto backward(const X& loss, const Save& save = {}, Update&& update = {}) {
  using Policy = std::remove_reference_t<Update>;
  detail::require_policies<Save, Policy>();
  return detail::with_roots(loss, [&]<TensorLike Loss>(std::type_identity<Loss>, std::span<const detail::Edge> roots) {
    // Made first, so that nothing can fail once the step is complete.
    const detail::Node& node = *roots[0].node;
    const detail::Edge result = detail::make_edge<detail::Leaf>(node.type, node.shape());
    if constexpr (SavePolicy<Save> && UpdatePolicy<Policy>) {
      try {
        Backward<Save, Policy>(save, update).template run<detail::DeviceOf<Loss>>(roots);
      } catch (detail::NoRoom& error) {
        detail::advise<detail::DeviceOf<Loss>>(error, roots, update);
        throw;
      }
    }
    result.node->value = node.value;
    return detail::tensor_like<Loss>(result.viewed(roots[0].layout));
  });
}

}  // namespace slimgrad
