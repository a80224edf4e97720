#pragma once

#include <exception>
#include <new>
#include <string_view>

#include "slimgrad/core/errors.hpp"

namespace slimgrad::detail {

inline constexpr std::string_view partial_step =
    ". The step was partial: some parameters or stored gradients have changed and others not";

inline bool is_partial_step(const Error& error) { return std::string_view(error.what()).ends_with(partial_step); }

/// Rethrows the current exception with a warning that it came after the model had begun to change.
[[noreturn, gnu::cold]] inline void rethrow_as_partial_step() {
  try {
    throw;
  } catch (Error& error) {
    append_to(error, partial_step);
    throw;
  } catch (const std::bad_alloc&) {
    fail<OutOfMemory>("out of memory on the host", partial_step);
  } catch (const std::exception& error) {
    std::throw_with_nested(Error(join({error.what(), partial_step})));
  }
}

}  // namespace slimgrad::detail
