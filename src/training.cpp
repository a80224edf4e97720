// Tensors, planning, execution, and the library's own rules and policies.

#define SLIMGRAD_DEFINES_THREADS

// clang-format off
#include "define_entries.hpp"
#include "training.hpp"
// clang-format on
