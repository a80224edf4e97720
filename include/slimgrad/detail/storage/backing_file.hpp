#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "slimgrad/detail/core/formats.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"
#include "slimgrad/detail/storage/allocator.hpp"

namespace slimgrad::detail {

/// Counts the bytes that are in files. Its blocks are placeholders that hold no data.
inline Allocator& disk_allocator() {
  return process_wide<"disk allocator", Allocator>([] {
    return new Allocator({"the disk", Home::File, no_limit, no_limit, [](std::size_t) { return std::malloc(1); },
                          [](void* token, std::size_t) noexcept { std::free(token); }});
  });
}

/// A file that holds the bytes of Buffers. Any thread may read it. It is read rather than mapped, so that it adds
/// nothing to the resident set and cannot fault if it shrinks.
class BackingFile {
 public:
  BackingFile() = default;
  BackingFile(const BackingFile&) = delete;
  BackingFile& operator=(const BackingFile&) = delete;
  virtual ~BackingFile() = default;

  /// Reads runs of bytes from `offset` on, and puts them `to_pitch` apart.
  virtual void read(std::uint64_t offset, const Runs& runs, char* to, Index to_pitch) const = 0;
  virtual void read_ahead(std::uint64_t offset, std::size_t bytes) const noexcept = 0;
  /// Throws if what it held can no longer be trusted.
  virtual void check() const = 0;

  // A user's file is never written to.
  [[nodiscard]] virtual bool is_writable() const { return false; }
  virtual void write(std::uint64_t /*offset*/, std::size_t /*bytes*/, const char* /*from*/) const {}
  virtual void release(std::uint64_t /*offset*/, std::size_t /*bytes*/) const noexcept {}
};

}  // namespace slimgrad::detail
