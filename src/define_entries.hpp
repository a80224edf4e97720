#pragma once

// The headers that follow this one define their entry points. For the GPU's tests, those that compute on it.

#include "slimgrad/detail/core/attributes.hpp"
#include "slimgrad/detail/core/entry_points.hpp"

#ifdef SLIMGRAD_CUDA
#undef SLIMGRAD_GPU_ENTRY
#define SLIMGRAD_GPU_ENTRY SLIMGRAD_DEFINE_ENTRY
#else
#undef SLIMGRAD_ENTRY
#define SLIMGRAD_ENTRY SLIMGRAD_DEFINE_ENTRY
#endif
