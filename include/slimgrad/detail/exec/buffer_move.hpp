#pragma once

#include <optional>

#include "slimgrad/detail/graph/leaf.hpp"
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail {

/// A parameter's value, its gradient or one buffer of its state, on the way to another device or element type.
struct BufferMove {
  struct End {
    const DeviceInfo* device;
    Type type;
    Buffer* buffer;  // A source that is empty is made by `initializer`.
  };

  End from;
  End to;
  Index elements;
  Purpose purpose;
  std::optional<LazyInitializer> initializer = std::nullopt;

  static Purpose temporary(std::size_t bytes) { return {Category::Temporary, "transfer", Shape(bytes)}; }

  [[nodiscard]] std::size_t bytes(const End& end) const { return bytes_of(end.type, elements); }

  /// Part of a GPU's buffer cannot be freed, so one that changes type there waits on the host in between.
  [[nodiscard]] bool goes_through_host() const {
    return !to.device->is_host && *from.device == *to.device && !initializer;
  }

  /// The host's pages cost nothing until they are written, so they are counted only then.
  void reserve() const {
    *to.buffer = Buffer(to.device->allocator(), bytes(to), purpose, to.device->is_host ? 0 : bytes(to));
  }

  /// Leaves the source empty.
  void run(const StagedCopy& staging, const DeviceInfo& host) const {
    if (*to.buffer) return copy(staging);
    Buffer waiting;
    const End halfway{&host, from.type, &waiting};
    for (const BufferMove& leg :
         {BufferMove{from, halfway, elements, purpose}, BufferMove{halfway, to, elements, purpose}}) {
      leg.reserve();
      leg.copy(staging);
    }
  }

 private:
  /// The source shrinks as the target grows.
  void copy(const StagedCopy& staging) const {
    const auto read = [this](std::size_t offset, std::size_t count, char* piece) {
      if (!initializer) {
        from.device->download(from.buffer->byte(offset), piece, count);
        return from.buffer->give_back_front(offset + count);
      }
      const Buffer made(from.device->allocator(), count, temporary(count));
      const Index size = size_of(from.type);
      initializer->write(*initializer, made.data(), static_cast<Index>(offset) / size,
                         static_cast<Index>(count) / size);
      from.device->download(made.data(), piece, count);
    };
    to.buffer->repurpose(purpose);
    staging.copy({&encoding_of(from.type), Shape(elements), read}, to.type,
                 [this](std::size_t offset, std::size_t count, const char* piece) {
                   to.buffer->count_front(offset + count);
                   to.device->upload(piece, to.buffer->byte(offset), count);
                 });
    *from.buffer = {};
  }
};

}  // namespace slimgrad::detail
