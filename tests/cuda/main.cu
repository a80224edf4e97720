#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdio>
#include <cstdlib>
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
  if (const char* const ranks = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
      ranks != nullptr && std::atoi(ranks) > gpus) {
    std::puts("Skipped: there are more ranks than GPUs.");
    return 77;
  }
  const int status = doctest::Context(argc, argv).run();
#ifdef SLIMGRAD_SIMULATED
  cudaDeviceSynchronize();
  if (!simulator::faults.empty()) return 1;
#endif
  return status;
}
