// Tensors, planning, execution, and the library's own rules and policies.

#ifndef SLIMGRAD_COMPILED_CUDA
#define SLIMGRAD_DEFINES_THREADS
#endif

// clang-format off
#include "define_entries.hpp"
#include "training.hpp"
// clang-format on
