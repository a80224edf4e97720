// Memory profiles.

#include "slimgrad/detail/profile/output.hpp"
#include "slimgrad/tensor/module.hpp"

// The order matters.
#include "define_entries.hpp"
#include "slimgrad/train/memory_profile.hpp"
