#pragma once

// The back ends that this file's compiler can build.

#include <type_traits>

#include "slimgrad/detail/backend/cpu.hpp"

// Functions that choose a back end at run time live in a namespace named after the choices, so that the linker cannot
// give a .cu file the copy from a .cpp file.
#ifdef SLIMGRAD_CUDA
#include "slimgrad/detail/backend/cuda.hpp"
#define SLIMGRAD_DEVICES cpu_and_cuda
#else
#define SLIMGRAD_DEVICES cpu_only
#endif

namespace slimgrad {

/// The fallback for a device that this compiler cannot build. The base class prevents follow-on errors.
template <Device D>
struct detail::Backend : detail::Backend<Cpu> {
  static_assert(std::is_same_v<D, Cpu>,
                "slimgrad: code that computes on sg::Cuda must be compiled by nvcc; put it in a .cu file");
};

/// Returns when all work that has been started on the device is done. Reading a value waits by itself, so this is
/// needed only for timing.
template <Device D = Cpu>
void synchronize() {
  detail::Backend<D>::synchronize();
}

}  // namespace slimgrad
