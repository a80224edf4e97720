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
  explicit ReadbackBuffer(const DeviceInfo& device) : device_(&device), left_(device.is_host ? sizeof(own_) : 0) {}
  ReadbackBuffer(const ReadbackBuffer&) = delete;
  ReadbackBuffer& operator=(const ReadbackBuffer&) = delete;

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
    if (left_ == 0) {
      const Purpose purpose{Category::Temporary, "readback", Shape(page_bytes)};
      page_ = pages_.emplace_back(device_->pinned_allocator(), page_bytes, purpose).byte(0);
      left_ = page_bytes;
    }
    expecting_ = true;
    return *new (page_ + (left_ -= 16)) T{};
  }

  void wait() {
    if (std::exchange(expecting_, false)) device_->synchronize();
  }

 private:
  static constexpr std::size_t page_bytes = 1024;

  const DeviceInfo* device_;
  std::vector<Buffer> pages_;
  alignas(16) char own_[256];  // The first page on the CPU, which spares a small step an allocation.
  char* page_ = own_;
  std::size_t left_;
  bool expecting_ = false;
};

}  // namespace slimgrad::detail
