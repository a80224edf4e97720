// The tests that run on other platforms, in one file because each file would compile the engine again.

#include "support/main.cpp"
// After doctest's implementation.
#include "backend/gemm_test.cpp"
#include "backend/lane_functions.cpp"
#include "backend/simd_test.cpp"
#include "io/checkpoint_test.cpp"
#include "platforms/portable_test.cpp"
#include "support/reference.cpp"
#include "weights/format_test.cpp"
