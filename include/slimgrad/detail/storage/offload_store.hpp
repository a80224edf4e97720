#pragma once

#include <cstddef>

#include "slimgrad/detail/storage/buffer.hpp"

namespace slimgrad::detail {

/// Activation offloading: a place off the device where saved values wait for backward. Transfers run in the background,
/// in the order in which they were requested. A store serves one pass, and its destructor acts as a `wait` for any
/// transfer that is under way.
class OffloadStore {
 public:
  OffloadStore() = default;
  OffloadStore(const OffloadStore&) = delete;
  OffloadStore& operator=(const OffloadStore&) = delete;
  virtual ~OffloadStore() = default;

  virtual void put(int id, const Buffer& value) = 0;
  virtual void get(int id, void* data, std::size_t bytes) = 0;

  /// Work that follows sees the latest transfer of `id` finished. It throws if any has failed.
  virtual void wait(int id) = 0;

  // A value inside a chain is never whole, and travels a slab at a time. Several workers may do that at once, and the
  // work that follows a call sees it finished.
  virtual void reserve(int id, std::size_t bytes, const Purpose& purpose) = 0;
  virtual void put_slab(int id, std::size_t offset, void* data, std::size_t bytes) = 0;
  virtual void get_slab(int id, std::size_t offset, void* data, std::size_t bytes) = 0;
};

}  // namespace slimgrad::detail
