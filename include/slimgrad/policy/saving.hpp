#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "slimgrad/policy/save_policy.hpp"
#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

class SaveScope {
 public:
  explicit SaveScope(std::shared_ptr<const SaveTag> tag) : outer_(std::exchange(current_save_tag(), std::move(tag))) {}
  SaveScope(const SaveScope&) = delete;
  SaveScope& operator=(const SaveScope&) = delete;
  ~SaveScope() { current_save_tag() = std::move(outer_); }

 private:
  std::shared_ptr<const SaveTag> outer_;
};

}  // namespace detail

/// Applies a save policy to one region of the model, and returns the result of `build()` as a Tensor. The values built
/// inside are placed by `policy`, whatever `backward` is given. When calls nest, the innermost wins.
template <SavePolicy Policy, std::invocable Build>
  requires TensorLike<std::invoke_result_t<Build>>
detail::TensorFor<std::invoke_result_t<Build>> saving(Policy policy, Build&& build) {
  const detail::SaveScope scope(detail::owning_tag<detail::DeviceOf<std::invoke_result_t<Build>>>(std::move(policy)));
  return std::forward<Build>(build)();
}

}  // namespace slimgrad
