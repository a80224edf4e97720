#pragma once

// What most test files include, for CMake to precompile.

#include <fstream>
#include <random>
#include <slimgrad/io.hpp>
#include <thread>

#include "support/reference.hpp"
