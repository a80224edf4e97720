// The calls that describe the machine. One that the simulator does not define is a link error.

#include <algorithm>
#include <cstddef>

#include "simulator/machine.hpp"

using simulator::current_device;
using simulator::settings;

/// With no driver, the real one leaves the count unwritten too.
cudaError_t cudaGetDeviceCount(int* count) {
  if (settings.gpus == 0) return cudaErrorInsufficientDriver;
  *count = settings.gpus;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= settings.gpus) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMemoryPoolsSupported           ? 1
           : attribute == cudaDevAttrMultiProcessorCount          ? settings.processors
           : attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin ? simulator::most_shared_bytes
                                                                  : 0;
  return *value != 0 ? cudaSuccess : cudaErrorInvalidValue;
}

/// The pool holds the most that has been in use since it was last trimmed, as far as the GPU still has room for that.
static std::size_t reserved() { return std::min(simulator::counts.reserved_bytes, settings.device_room); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = settings.capacity;
  *free = settings.device_room - reserved();
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  *pool = nullptr;
  const bool valid = properties->allocType == cudaMemAllocationTypePinned &&
                     properties->location.type == cudaMemLocationTypeDevice && properties->location.id < settings.gpus;
  return valid ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/, void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr attribute, void* value) {
  *static_cast<std::uint64_t*>(value) =
      attribute == cudaMemPoolAttrReservedMemCurrent ? reserved() : simulator::counts.device_bytes;
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, std::size_t /*kept*/) {
  simulator::counts.reserved_bytes = simulator::counts.device_bytes;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t /*error*/) { return "a simulated error"; }
