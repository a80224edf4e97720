// Every op, with its kernels for the baseline instruction set.

#include "slimgrad/train/memory_profile.hpp"
#include "training.hpp"

// The order matters.
#include "define_entries.hpp"
#include "expressions.hpp"
