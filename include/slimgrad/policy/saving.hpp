#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "slimgrad/policy/save_policy.hpp"
#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {

/// Applies a save policy to one region of the model, and returns the result of `build()` as a Tensor. The values built
/// inside are placed by `policy`, whatever `backward` is given. When calls nest, the innermost wins.
template <SavePolicy Policy, std::invocable Build>
  requires TensorLike<std::invoke_result_t<Build>>
detail::TensorFor<std::invoke_result_t<Build>> saving(Policy policy, Build&& build) {
  const detail::SaveScope scope(detail::owning_tag<detail::DeviceOf<std::invoke_result_t<Build>>>(std::move(policy)));
  return std::forward<Build>(build)();
}

}  // namespace slimgrad
