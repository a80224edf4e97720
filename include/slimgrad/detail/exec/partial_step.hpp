#pragma once

#include <exception>
#include <new>
#include <string_view>

#include "slimgrad/detail/core/errors.hpp"

namespace slimgrad::detail {

inline constexpr std::string_view partial_step =
    ". The step was partial: some parameters or stored gradients have changed and others not";

/// Rethrows the current exception, marked as having come after the model had begun to change.
[[noreturn, gnu::cold]] inline void rethrow_as_partial_step() {
  const auto marked = []<std::derived_from<Error> E>(E error) {
    mark_partial(error, partial_step);
    return error;
  };
  try {
    throw;
  } catch (Error& error) {
    mark_partial(error, partial_step);
    throw;
  } catch (const std::bad_alloc&) {
    throw marked(OutOfMemory("out of memory on the host"));
  } catch (const std::exception& error) {
    std::throw_with_nested(marked(Error(error.what())));
  }
}

}  // namespace slimgrad::detail
