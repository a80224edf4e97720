#pragma once

// Defines every entry point but those of io.hpp in one file, for the GPU's tests and for clang-tidy.

#include "define_entries.hpp"
#include "slimgrad/detail/profile/output.hpp"
#include "slimgrad/policy/data_parallel.hpp"
#include "slimgrad/slimgrad.hpp"
