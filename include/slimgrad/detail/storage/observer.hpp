#pragma once

// What an allocator tells a profile.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "slimgrad/detail/storage/purpose.hpp"

namespace slimgrad::detail {

/// One live block, in its allocator's list.
struct Allocation {
  Purpose purpose;
  std::size_t bytes = 0;
  std::size_t counted = 0;  // Less than `bytes` while it is filled or emptied a piece at a time.
  void* data = nullptr;
  Allocation* older = nullptr;
  Allocation* newer = nullptr;
};

enum class Change : std::uint8_t {
  Found,  // It was live before the observer was attached.
  Allocated,
  Altered,  // Its purpose or its counted bytes have changed.
  Released,
};

/// A buffer that an op reads or writes, and its role in that op.
struct Use {
  const void* data;
  Category category;
};

using Instant = std::chrono::steady_clock::time_point;

struct FinishedOp {
  std::string_view name;
  Instant start;
  std::span<const Use> inputs;
  std::span<const Use> outputs;
};

inline constexpr std::string_view backward_stage = "backward";

/// Listens to an allocator. Its functions are called with the allocator locked, on the thread that does the work.
class Observer {
 public:
  /// A released block is reported before it returns to the pool. `idle` is the bytes that the pool holds.
  virtual void on_block(const Allocation& block, Change change, std::size_t idle) noexcept = 0;

  /// Stages nest. The thread leaves its innermost one if `leaves` is set, and then enters `name` unless that is empty.
  virtual void on_stage(bool leaves, std::string_view name) noexcept = 0;

  virtual void on_op(const FinishedOp& op) = 0;

 protected:
  ~Observer() = default;
};

}  // namespace slimgrad::detail
