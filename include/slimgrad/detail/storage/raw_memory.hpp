#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "slimgrad/detail/platform/pages.hpp"

namespace slimgrad::detail {

/// Where a buffer's bytes are. The host can address only its own, pinned or not.
enum class Home : std::uint8_t { Device, Host, File };

/// The low-level allocation functions of one kind of memory.
struct RawMemory {
  std::string_view name;
  Home home;
  std::size_t capacity;
  std::size_t pooled_from;               // Freed blocks of at least this size are worth keeping.
  void* (*allocate)(std::size_t bytes);  // Null when there is no room.
  void (*release)(void* data, std::size_t bytes) noexcept;
  void (*trim)() = nullptr;  // Empties the device's own pool, if it has one.
  /// Lets the system take back the first `front` bytes of a block, if it can do that.
  void (*discard)(void* data, std::size_t bytes, std::size_t front) noexcept = nullptr;
  /// Moves up to `wanted` bytes of pages from the end of an idle block to `to`, in a new block, if it can do that.
  cpu::Salvage (*salvage)(void* data, std::size_t bytes, void* to, std::size_t wanted) noexcept = nullptr;
  /// Frees the end of an idle block, to leave at most `most` bytes. Returns the size left, or 0 if it did nothing.
  std::size_t (*shorten)(void* data, std::size_t bytes, std::size_t most) noexcept = nullptr;
  /// How many more bytes the system would give now. Where there is room for `wanted`, it may say just that.
  std::size_t (*available)(std::size_t wanted) = nullptr;
  /// Whether `allocate` may grant what the system does not have, and the process is killed when it writes there.
  bool overcommits = false;
  /// Waits for any copy that may still be using a block that is given back, so that the host can use it again.
  void (*finish_copies)() noexcept = nullptr;
};

}  // namespace slimgrad::detail
