#pragma once

#include <cstddef>
#include <string_view>

#include "slimgrad/detail/storage/buffer.hpp"

namespace slimgrad::detail {

/// A Device as a run-time value, since one module may span several. Each binary has its own copy, so compare them by
/// value, not by address.
struct DeviceInfo {
  std::string_view name;
  bool is_host;
  Allocator& (*allocator)();
  Allocator& (*pinned_allocator)();
  void (*upload)(const void* host, void* device, std::size_t bytes);
  void (*download)(const void* device, void* host, std::size_t bytes);
  void (*synchronize)();

  friend bool operator==(const DeviceInfo& a, const DeviceInfo& b) { return a.is_host == b.is_host; }
};

/// A copy on `to` of bytes that lie on the other device.
inline Buffer copy_across(const DeviceInfo& from, const void* data, std::size_t bytes, const DeviceInfo& to,
                          const Purpose& purpose) {
  Buffer copy(to.allocator(), bytes, purpose);
  (from.is_host ? to.upload : from.download)(data, copy.data(), bytes);
  return copy;
}

}  // namespace slimgrad::detail
