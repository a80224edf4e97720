#pragma once

// Each device's allocators, and the device as a run-time value.

#include <concepts>
#include <string_view>

#include "slimgrad/detail/backend/devices.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"
#include "slimgrad/detail/storage/device_info.hpp"

namespace slimgrad::detail {

inline namespace engine {

template <Device D>
Allocator& allocator() {
  constexpr GlobalName name = std::same_as<D, Cpu> ? "CPU allocator" : "GPU allocator";
  return process_wide<name, Allocator>([] { return new Allocator(Backend<D>::memory()); });
}
SLIMGRAD_ENTRY_FOR_DEVICES(allocator);

/// Pinned host memory that the device can reach. It does not count toward any device's live bytes.
template <Device D>
Allocator& pinned_allocator() {
  constexpr GlobalName name = std::same_as<D, Cpu> ? "CPU pinned allocator" : "GPU pinned allocator";
  return process_wide<name, Allocator>([] { return new Allocator(Backend<D>::pinned_memory()); });
}
SLIMGRAD_ENTRY_FOR_DEVICES(pinned_allocator);

}  // namespace engine

template <Element T, Device D>
Buffer make_buffer(const Purpose& purpose) {
  return {allocator<D>(), purpose.shape.elements() * sizeof(T), purpose};
}

template <Device D>
inline constexpr DeviceInfo device_info{Backend<D>::name,       std::same_as<D, Cpu>, allocator<D>,
                                        pinned_allocator<D>,    Backend<D>::upload,   Backend<D>::download,
                                        Backend<D>::synchronize};

inline namespace SLIMGRAD_DEVICES {

/// Calls `function(D{})` for the Device D that `device` stands for.
template <std::invocable<Cpu> Function>
decltype(auto) with_device([[maybe_unused]] std::string_view who, const DeviceInfo& device, Function&& function) {
  if (device.is_host) return function(Cpu{});
#ifdef SLIMGRAD_CUDA
  return function(Cuda{});
#else
  fail<DeviceError>(who, ": a parameter is on the GPU, so this call must be compiled by nvcc; put it in a .cu file");
#endif
}

}  // namespace SLIMGRAD_DEVICES

}  // namespace slimgrad::detail
