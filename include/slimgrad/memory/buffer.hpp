#pragma once

#include <cstddef>
#include <memory>

#include "slimgrad/memory/allocator.hpp"

namespace slimgrad::detail {

/// Counted device memory. Copies share it, and the last one frees it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Allocator& owner, std::size_t bytes, Category category)
      : block_(std::make_shared<Block>(owner, bytes, category)) {}

  explicit operator bool() const { return block_ != nullptr; }
  [[nodiscard]] void* data() const { return block_ ? block_->data : nullptr; }
  [[nodiscard]] std::size_t bytes() const { return block_ ? block_->bytes : 0; }
  [[nodiscard]] bool is_shared() const { return block_.use_count() > 1; }

  template <Element T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data());
  }

  void recategorize(Category category) const {
    if (block_->category == category) return;
    block_->owner.recategorize(block_->bytes, block_->category, category);
    block_->category = category;
  }

 private:
  struct Block {
    Allocator& owner;
    std::size_t bytes;
    Category category;
    void* data;

    Block(Allocator& from, std::size_t size, Category purpose)
        : owner(from), bytes(size), category(purpose), data(from.allocate(size, purpose)) {}
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block() { owner.release(data, bytes, category); }
  };

  std::shared_ptr<Block> block_;
};

template <Element T, Device D>
Buffer make_buffer(Index elements, Category category) {
  return {allocator<D>(), elements * sizeof(T), category};
}

}  // namespace slimgrad::detail
