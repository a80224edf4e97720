#pragma once

#include <concepts>
#include <utility>

namespace slimgrad::detail {

template <class Signature>
class FunctionRef;

/// A reference to a callable, which must outlast it. Unlike std::function it never allocates, and it compiles to
/// little.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <std::invocable<Arguments...> Callable>
    requires(!std::same_as<Callable, FunctionRef>)
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* self, Arguments... arguments) -> Result {
          return static_cast<Result>((*static_cast<const Callable*>(self))(std::forward<Arguments>(arguments)...));
        }) {}

  Result operator()(Arguments... arguments) const { return call_(callable_, std::forward<Arguments>(arguments)...); }

 private:
  const void* callable_;
  Result (*call_)(const void* callable, Arguments... arguments);
};

}  // namespace slimgrad::detail
