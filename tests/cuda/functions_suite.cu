// Suites that every device must pass, built for the GPU.

#include "expr/expression_test.cpp"
#include "expr/functions_test.cpp"
#include "support/reference.cpp"
