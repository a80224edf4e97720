#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdio>
#include <doctest/doctest.h>

#ifdef SLIMGRAD_SIMULATED
#include "simulator/simulator.hpp"
#endif

int main(int argc, char** argv) {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    std::puts("Skipped: there is no GPU.");
    return 77;
  }
  const int status = doctest::Context(argc, argv).run();
#ifdef SLIMGRAD_SIMULATED
  cudaDeviceSynchronize();
  if (!simulator::faults.empty()) return 1;
#endif
  return status;
}
