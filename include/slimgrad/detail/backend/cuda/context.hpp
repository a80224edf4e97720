#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cuda_runtime.h>
#include <limits>
#include <mutex>
#include <string_view>
#include <type_traits>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad::detail::cuda {

[[noreturn, gnu::cold]] inline void report(cudaError_t status, std::string_view doing) {
  cudaGetLastError();  // So that the program's own checks do not see it again.
  if (status == cudaErrorMemoryAllocation) fail<OutOfMemory>("out of memory: CUDA could not ", doing);
  const bool unbuilt = status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  fail<DeviceError>("CUDA could not ", doing, ": ", cudaGetErrorString(status), " (error ", static_cast<int>(status),
                    ")", unbuilt ? "; build for this GPU, by naming it in CMAKE_CUDA_ARCHITECTURES or -arch" : "");
}

inline void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) report(status, doing);
}

/// Null when there is no room.
inline void* allocated(cudaError_t status, void* data) {
  if (status == cudaSuccess) return data;
  if (status != cudaErrorMemoryAllocation) report(status, "allocate memory");
  cudaGetLastError();
  return nullptr;
}

struct DeviceCount {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);

  DeviceCount() {
    if (status == cudaSuccess) return;
    count = 0;
    cudaGetLastError();
  }

  void require_gpu() const {
    if (count > 0) return;
    fail<DeviceError>(
        "there is no GPU to use: ", cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status),
        "; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use sg::Cpu");
  }
};

/// Makes a GPU the thread's current one for a scope, since the program may be using another.
class DeviceScope {
 public:
  explicit DeviceScope(int device) noexcept {
    int current = device;
    if (cudaGetDevice(&current) == cudaSuccess && current != device) outer_ = current;
    cudaSetDevice(device);  // If this fails, so does the call that follows.
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (outer_ >= 0) cudaSetDevice(outer_);
  }

 private:
  int outer_ = -1;
};

struct Settings {
  std::atomic<int> chosen_device{-1};
  std::atomic<bool> started{false};
  std::atomic<bool> uses_tf32{false};
};

inline Settings& settings() { return process_wide<"GPU settings", Settings>(); }

/// Work on a stream that was given up, so that what follows it computes nonsense.
class LostWork {
 public:
  [[noreturn]] virtual void raise() = 0;

 protected:
  ~LostWork() = default;
};

/// All kernels and allocations of the process go through one stream, so their order needs no further thought.
struct Context {
  static constexpr std::size_t workspace_bytes = std::size_t{4} << 20;

  int device = settings().chosen_device;
  int processors = 0;
  int most_shared_bytes = 0;  // For one block.
  std::size_t capacity = 0;
  cudaStream_t stream = nullptr;
  cudaStream_t side_stream = nullptr;    // For copies that overlap with kernels.
  cudaStream_t inward_stream = nullptr;  // These two are the Relay's.
  cudaStream_t outward_stream = nullptr;
  cudaEvent_t link = nullptr;
  cudaMemPool_t pool = nullptr;  // Not the default one, whose settings are the program's.
  void* workspace = nullptr;     // For partial sums. It is not counted as tensor memory.
  std::atomic<LostWork*> lost = nullptr;
  std::recursive_mutex mutex;

  Context() {
    DeviceCount().require_gpu();
    if (device < 0) check(cudaGetDevice(&device), "find the current GPU");
    const DeviceScope scope(device);
    int has_pools = 0;
    check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, device), "ask about the GPU");
    if (has_pools == 0) fail<DeviceError>("GPU ", device, " lacks stream-ordered allocation, which slimgrad needs");
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device), "ask about the GPU");
    check(cudaDeviceGetAttribute(&most_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
          "ask about the GPU");
    std::size_t free = 0;
    check(cudaMemGetInfo(&free, &capacity), "start on the GPU");
    for (cudaStream_t* each : {&stream, &side_stream, &inward_stream, &outward_stream}) {
      check(cudaStreamCreateWithFlags(each, cudaStreamNonBlocking), "make a stream");
    }
    check(cudaEventCreateWithFlags(&link, cudaEventDisableTiming), "make an event");

    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    check(cudaMemPoolCreate(&pool, &properties), "make a memory pool");
    // By default the pool empties itself at every synchronisation.
    std::uint64_t threshold = std::numeric_limits<std::uint64_t>::max();
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold), "set up the memory pool");
    check(cudaMallocFromPoolAsync(&workspace, workspace_bytes, pool, stream), "allocate its workspace");
    settings().chosen_device = device;
    settings().started = true;
  }

  /// Threads enough to keep the whole GPU busy.
  [[nodiscard]] Index busy_threads() const { return Index{1024} * processors; }

  /// Later work on `second` starts after the work that `first` has now. A wait uses the record that is current at the
  /// call, so one event serves every time.
  void order(cudaStream_t first, cudaStream_t second) const {
    check(cudaEventRecord(link, first), "record an event");
    check(cudaStreamWaitEvent(second, link, 0), "order its streams");
  }
};

inline Context& context() {
  return process_wide<"GPU context", Context>([] { return new Context; });
}

/// Locks the streams and the workspace for one scope, and makes the GPU current.
class ContextLock {
 public:
  Context* operator->() const { return &context_; }

 private:
  Context& context_ = context();
  std::lock_guard<std::recursive_mutex> lock_{context_.mutex};
  DeviceScope scope_{context_.device};
};

/// It takes no ContextLock, so other threads go on working. A fault in an earlier kernel is reported here.
inline void wait_for(cudaStream_t stream) {
  const DeviceScope scope(context().device);
  const cudaError_t status = cudaStreamSynchronize(stream);
  if (LostWork* const lost = context().lost) lost->raise();
  check(status, "finish its work");
}

inline constexpr int warp_size = 32;
inline constexpr unsigned whole_warp = 0xFFFFFFFFU;  // As a mask of lanes.
inline constexpr int most_threads = 256;

/// The threads of a block, and the shared memory that it gets at its launch.
struct Block {
  int threads;
  std::size_t shared_bytes;

  Block(int count, std::size_t shared = 0) : threads(count), shared_bytes(shared) {}
};

/// Kernels use grid-stride loops, so the grid need not cover all `blocks`.
template <class... Parameters>
  requires(std::is_trivially_copyable_v<Parameters> && ...)
void launch(void (*kernel)(Parameters...), Index blocks, Index layers, Block block,
            std::type_identity_t<Parameters>... arguments) {
  if (blocks == 0) return;
  const ContextLock gpu;
  const dim3 grid(static_cast<unsigned>(std::min(blocks, 8 * gpu->busy_threads() / block.threads)),
                  static_cast<unsigned>(layers));
  void* pointers[] = {static_cast<void*>(&arguments)...};
  if (block.shared_bytes > 0) {
    check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(block.shared_bytes)),
        "launch a kernel");
  }
  check(cudaLaunchKernel(kernel, grid, dim3(block.threads), pointers, block.shared_bytes, gpu->stream),
        "launch a kernel");
}

}  // namespace slimgrad::detail::cuda
