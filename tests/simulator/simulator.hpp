#pragma once

// Runs the CUDA back end's real kernel and stream code on the CPU. This header is what tests see of it.

#include <cstddef>
#include <cstdint>
#include <cuda_runtime_api.h>
#include <string>
#include <vector>

namespace simulator {

/// When the work on streams runs. Any of these is a legal GPU.
enum class Streams : std::uint8_t {
  Lazy,         // Only what a wait of the host forces, so side streams run late.
  Eager,        // At once.
  OthersFirst,  // As Lazy, but every other stream runs as far ahead as it may.
  Random,
};

/// The order of blocks, of the warps in a block and of the threads in a warp.
enum class Threads : std::uint8_t { Forwards, Backwards, Random };

struct Settings {
  Streams streams = Streams::Lazy;
  Threads threads = Threads::Random;
  int gpus = 2;
  int processors = 1;
  std::size_t capacity = std::size_t{8} << 30;
  std::size_t device_room = std::size_t{8} << 30;
  std::size_t pinned_room = std::size_t{8} << 30;
  int launches_before_failure = -1;  // The launch after that many returns `failure`, once.
  cudaError_t failure = cudaErrorLaunchOutOfResources;
  bool runs_work = true;         // Otherwise calls are only checked and counted.
  bool network_is_down = false;  // NCCL's transfers then hang until they are aborted.
  bool expects_faults = false;   // Otherwise each is printed at once.
};

struct Counts {
  std::size_t device_bytes = 0;
  std::size_t peak_device_bytes = 0;
  std::size_t pinned_bytes = 0;
  std::size_t reserved_bytes = 0;
  std::size_t bytes_to_host = 0;
  std::size_t bytes_to_device = 0;
  int pinnings = 0;
  int launches = 0;
  int products = 0;        // Calls of cuBLAS and cuBLASLt.
  int cudnn_graphs = 0;    // That were run.
  int float_products = 0;  // Calls of any of the three with float factors.
  int tensor_core_steps = 0;
  int copies_on_kernel_stream = 0;  // Over the bus.
  int host_waits = 0;  // For a stream, for an event that is pending, or in a copy with memory that is not pinned.
};

inline Settings settings;
inline Counts counts;

/// What would have been undefined behaviour on a GPU. The run goes on after each, and fails if any is left here.
inline std::vector<std::string> faults;

/// Changes the settings for one scope, and zeroes the counts that only grow.
struct Scope {
  Settings outer = settings;

  explicit Scope(const Settings& inner = settings) {
    cudaDeviceSynchronize();
    settings = inner;
    counts = {counts.device_bytes, counts.device_bytes, counts.pinned_bytes, counts.reserved_bytes};
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    cudaDeviceSynchronize();
    settings = outer;
  }
};

}  // namespace simulator
