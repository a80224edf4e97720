#pragma once

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "slimgrad/detail/storage/device_info.hpp"

namespace slimgrad::detail {

/// Pinned memory for small results that kernels write and the host reads, so that one synchronisation collects any
/// number of them.
class ReadbackBuffer {
 public:
  explicit ReadbackBuffer(const DeviceInfo& device) : device_(&device) {}
  ReadbackBuffer(ReadbackBuffer&&) noexcept = default;

  [[gnu::noinline]] ~ReadbackBuffer() {
    try {
      if (!pages_.empty()) wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed writes nothing more
    }
  }

  /// A zeroed T for one kernel to write. It stays where it is, and may be read after `wait`.
  template <class T>
    requires std::is_trivially_copyable_v<T> && (sizeof(T) <= 16)
  [[gnu::noinline]] T& add() {
    if (used_ == page_bytes) {
      pages_.emplace_back(device_->pinned_allocator(), page_bytes,
                          Purpose{Category::Temporary, "readback", Shape(page_bytes)});
      used_ = 0;
    }
    expecting_ = true;
    return *new (static_cast<char*>(pages_.back().data()) + std::exchange(used_, used_ + 16)) T{};
  }

  void wait() {
    if (std::exchange(expecting_, false)) device_->synchronize();
  }

 private:
  static constexpr std::size_t page_bytes = 1024;

  const DeviceInfo* device_;
  std::vector<Buffer> pages_;
  std::size_t used_ = page_bytes;
  bool expecting_ = false;
};

}  // namespace slimgrad::detail
