// The kernels for one instruction set, which the flags of this file choose.
//
// It names every entry point from a function that nothing calls. The compiler then instantiates them all but emits
// none, apart from the kernels in them, which offer themselves (see platform/dispatch.hpp).

#define SLIMGRAD_ENTRY(...) [[maybe_unused]] inline constexpr auto SLIMGRAD_JOIN(entry_, __COUNTER__) = &__VA_ARGS__

#include "expressions.hpp"
#include "slimgrad/policy/data_parallel.hpp"
