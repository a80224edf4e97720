#pragma once

// What every system's calls for files have in common. posix_files.hpp and windows_files.hpp define the same functions.
// Paths are UTF-8, and after a failure `last_error()` says why.

#include <cstdint>

namespace slimgrad::detail {

enum class Opening : std::uint8_t {
  Read,
  Write,   // It makes the file, or empties it.
  Create,  // It fails if the file exists.
};

/// What tells a file from another, and from itself after a change.
struct FileIdentity {
  std::uint64_t size = 0;
  std::uint64_t device = 0;
  std::uint64_t number = 0;
  std::uint64_t modified = 0;  // In nanoseconds.

  friend bool operator==(const FileIdentity&, const FileIdentity&) = default;
};

}  // namespace slimgrad::detail
