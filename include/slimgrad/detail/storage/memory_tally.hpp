#pragma once

#include <cstddef>
#include <cstdint>

namespace slimgrad::detail {

/// How one piece of work changes live bytes: `added` and `scratch` are allocated together, and then `scratch` and
/// `freed` are released.
struct Footprint {
  std::size_t added = 0;
  std::size_t scratch = 0;
  std::size_t freed = 0;
};

/// Simulates the live bytes of work that has not run yet, relative to what is live now.
class MemoryTally {
 public:
  /// Returns whether this work makes a new peak.
  bool follow(const Footprint& work) {
    const std::int64_t highest = live_ + static_cast<std::int64_t>(work.added + work.scratch);
    live_ += static_cast<std::int64_t>(work.added) - static_cast<std::int64_t>(work.freed);
    if (highest <= peak_) return false;
    peak_ = highest;
    return true;
  }

  [[nodiscard]] std::int64_t live() const { return live_; }

  /// The most that live bytes will exceed what is live now.
  [[nodiscard]] std::size_t growth() const { return static_cast<std::size_t>(peak_); }

 private:
  std::int64_t live_ = 0;
  std::int64_t peak_ = 0;
};

}  // namespace slimgrad::detail
