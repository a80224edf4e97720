#pragma once

#include <concepts>
#include <cstddef>
#include <string_view>

#include "slimgrad/memory/buffer.hpp"

namespace slimgrad::detail {

/// A Device as a run-time value, since one module may span several. Equal devices have one address.
struct DeviceInfo {
  std::string_view name;
  bool is_host;
  Allocator& (*allocator)();
  Allocator& (*pinned_allocator)();
  void (*upload)(const void* host, void* device, std::size_t bytes);
  void (*download)(const void* device, void* host, std::size_t bytes);
  void (*synchronize)();
};

template <Device D>
inline constexpr DeviceInfo device_info{Backend<D>::name,       std::same_as<D, Cpu>, allocator<D>,
                                        pinned_allocator<D>,    Backend<D>::upload,   Backend<D>::download,
                                        Backend<D>::synchronize};

/// A copy on `to` of bytes that lie on the other device.
inline Buffer copy_across(const DeviceInfo& from, const void* data, std::size_t bytes, const DeviceInfo& to,
                          const Purpose& purpose) {
  Buffer copy(to.allocator(), bytes, purpose);
  (from.is_host ? to.upload : from.download)(data, copy.data(), bytes);
  return copy;
}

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
