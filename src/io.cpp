// Weights and checkpoints.

#include "slimgrad/detail/io/load.hpp"
#include "slimgrad/detail/io/load_checkpoint.hpp"
#include "slimgrad/detail/io/save.hpp"
#include "slimgrad/detail/io/save_checkpoint.hpp"
#include "slimgrad/slimgrad.hpp"

// The order matters.
#include "define_entries.hpp"
#include "slimgrad/io.hpp"
