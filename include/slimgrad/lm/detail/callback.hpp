#pragma once

#include <concepts>
#include <functional>
#include <type_traits>
#include <utility>

namespace slimgrad::lm::detail {

/// Holds a function that returns nothing, or a bool that is false to stop.
template <std::movable Event>
class Callback {
 public:
  Callback() = default;

  template <std::invocable<const Event&> F>
    requires(!std::same_as<F, Callback>)
  Callback(F function)
      : function_([own = std::move(function)](const Event& event) mutable {
          if constexpr (std::is_void_v<std::invoke_result_t<F&, const Event&>>) {
            return own(event), true;
          } else {
            return static_cast<bool>(own(event));
          }
        }) {}

  /// Whether to go on.
  bool operator()(const Event& event) const { return !function_ || function_(event); }

 private:
  std::function<bool(const Event&)> function_;
};

}  // namespace slimgrad::lm::detail
