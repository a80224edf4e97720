#pragma once

// Buffers that are not on their device, and the copies to and from them.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/platform/workspace.hpp"
#include "slimgrad/detail/storage/device_info.hpp"
#include "slimgrad/detail/storage/working_file.hpp"

namespace slimgrad::detail {

/// Whether the device's kernels need a copy of the buffer.
inline bool is_remote(const DeviceInfo& device, const Buffer& buffer) {
  return buffer.home() != (device.is_host ? Home::Host : Home::Device);
}

/// Where a parameter's value and optimizer state are allocated: in a working file, in pinned host memory, or by default
/// on its device. It is true if they are offloaded.
struct Residence {
  std::shared_ptr<WorkingFile> file;
  bool pinned = false;

  explicit operator bool() const { return file || pinned; }

  [[gnu::noinline]] [[nodiscard]] Buffer allocate(const DeviceInfo& device, std::size_t bytes,
                                                  const Purpose& purpose) const {
    if (file) return file->allocate(bytes, purpose);
    return {pinned ? device.pinned_allocator() : device.allocator(), bytes, purpose};
  }

  /// Whether a buffer of that device is where `allocate` would put it.
  [[nodiscard]] bool holds(const DeviceInfo& device, const Buffer& buffer) const {
    return buffer && buffer.file() == file.get() && is_remote(device, buffer) == static_cast<bool>(*this);
  }
};

/// Copies some of a device's buffer, whatever its home, to the host.
[[gnu::noinline]] inline void read_bytes(const DeviceInfo& device, const Buffer& from, std::size_t offset,
                                         std::size_t bytes, char* to) {
  if (const BackingFile* const file = from.file()) {
    file->read(from.file_offset() + offset, {.length = static_cast<Index>(bytes)}, to, 0);
    return file->check();
  }
  if (!is_remote(device, from)) return device.download(from.byte(offset), to, bytes);
  device.synchronize();
  std::copy_n(from.byte(offset), bytes, to);
}

[[gnu::noinline]] inline void write_bytes(const DeviceInfo& device, const char* from, const Buffer& to,
                                          std::size_t offset, std::size_t bytes) {
  if (const BackingFile* const file = to.file()) return file->write(to.file_offset() + offset, bytes, from);
  if (!is_remote(device, to)) return device.upload(from, to.byte(offset), bytes);
  device.synchronize();
  std::copy_n(from, bytes, to.byte(offset));
}

/// Moves `count` items between a file and a device's memory at `data`. `move(first, count, host)` does the file's side,
/// for a GPU in pieces that pass through this thread's scratch.
[[gnu::noinline]] inline void move_through_host(const DeviceInfo& device, bool uploads, char* data, Index count,
                                                Index item_bytes,
                                                FunctionRef<void(Index first, Index count, char* host)> move) {
  if (device.is_host) return move(0, count, data);
  const Index most = std::max<Index>(1, (Index{2} << 20) / std::max<Index>(item_bytes, 1));
  char* const host = cpu::workspace<"bounce buffer">(most * item_bytes);
  for (Index first = 0; first < count; first += most) {
    const Index some = std::min(most, count - first);
    if (!uploads) device.download(data + first * item_bytes, host, some * item_bytes);
    move(first, some, host);
    if (uploads) device.upload(host, data + first * item_bytes, some * item_bytes);
  }
}

/// Copies the rows that `ids` name between a remote buffer and a compact matrix on the device. A row that is out of
/// range is read as zeros.
[[gnu::cold]] inline void move_rows(const DeviceInfo& device, bool fetches, const Buffer& buffer,
                                    std::span<const std::int64_t> ids, std::size_t row_bytes, char* compact) {
  const auto exists = [&](std::int64_t id) {
    return id >= 0 && static_cast<std::size_t>(id) < buffer.bytes() / row_bytes;
  };
  for (const std::int64_t id : ids) {
    if (fetches && buffer.file() != nullptr && exists(id))
      buffer.file()->read_ahead(buffer.file_offset() + id * row_bytes, row_bytes);
  }
  move_through_host(device, fetches, compact, std::ssize(ids), static_cast<Index>(row_bytes),
                    [&](Index first, Index count, char* host) {
                      for (const std::int64_t id : ids.subspan(first, count)) {
                        if (exists(id)) {
                          fetches ? read_bytes(device, buffer, id * row_bytes, row_bytes, host)
                                  : write_bytes(device, host, buffer, id * row_bytes, row_bytes);
                        } else {
                          std::fill_n(host, row_bytes, 0);
                        }
                        host += row_bytes;
                      }
                    });
}

}  // namespace slimgrad::detail
