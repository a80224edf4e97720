#pragma once

// Weights and checkpoints in the safetensors format. Only this header needs nlohmann/json.

#include "slimgrad/io/load.hpp"
#include "slimgrad/io/load_checkpoint.hpp"
#include "slimgrad/io/save.hpp"
#include "slimgrad/io/save_checkpoint.hpp"
#include "slimgrad/slimgrad.hpp"
