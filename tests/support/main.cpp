#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdio>
#include <cstdlib>
#include <doctest/doctest.h>
#include <slimgrad/detail/platform/dispatch.hpp>

// LLVM's OpenMP keeps memory to the end.
extern "C" const char* __lsan_default_suppressions() { return "leak:libomp"; }  // NOLINT

int main(int argc, char** argv) {
  if (std::getenv("SLIMGRAD_ISA") != nullptr && slimgrad::detail::isa_limit() > slimgrad::detail::processor_isa()) {
    std::puts("Skipped: this processor lacks that instruction set.");
    return 77;
  }
  return doctest::Context(argc, argv).run();
}
