#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "slimgrad/detail/storage/allocator.hpp"
#include "slimgrad/detail/storage/backing_file.hpp"

namespace slimgrad::detail {

/// Keeps memory that a user has lent alive.
class Loan {
 public:
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  virtual ~Loan() = default;

  /// Throws if it is known that the memory has changed.
  virtual void check() const = 0;
};

/// A reference-counted block from an Allocator, range of a file, or Loan. Copies share it, and the last one frees it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Allocator& owner, std::size_t bytes, const Purpose& purpose) : Buffer(owner, bytes, purpose, bytes) {}

  /// Only the first `counted` bytes count as live, until `count_front` raises that.
  [[gnu::noinline]] Buffer(Allocator& owner, std::size_t bytes, const Purpose& purpose, std::size_t counted)
      : block_(std::make_shared<Block>(owner, bytes, counted, purpose)) {}

  [[gnu::cold]] Buffer(std::shared_ptr<const BackingFile> file, std::uint64_t offset, std::size_t bytes,
                       const Purpose& purpose)
      : Buffer(disk_allocator(), bytes, purpose) {
    block_->file = std::move(file);
    block_->file_offset = offset;
  }

  /// The memory is of the kind that `home` allocates. It is not counted, and never written.
  [[gnu::cold]] Buffer(Allocator& home, void* data, std::size_t bytes, const Purpose& purpose,
                       std::shared_ptr<const Loan> loan)
      : block_(std::make_shared<Block>(home, data, bytes, purpose, std::move(loan))) {}

  // Out of line, because every function that holds a Buffer would otherwise inline them on each exit path.
  Buffer(const Buffer&) = default;
  Buffer(Buffer&&) noexcept = default;
  [[gnu::noinline]] ~Buffer() = default;
  [[gnu::noinline]] Buffer& operator=(const Buffer&) = default;
  [[gnu::noinline]] Buffer& operator=(Buffer&&) noexcept = default;

  explicit operator bool() const { return block_ != nullptr; }
  /// Null if it is in a file.
  [[nodiscard]] void* data() const { return block_ && !block_->file ? block_->data : nullptr; }
  /// What its allocator and profiles know it by.
  [[nodiscard]] const void* id() const { return block_ ? block_->data : nullptr; }
  [[nodiscard]] const BackingFile* file() const { return block_ ? block_->file.get() : nullptr; }
  [[nodiscard]] std::uint64_t file_offset() const { return block_->file_offset; }
  [[nodiscard]] std::size_t bytes() const { return block_ ? block_->bytes : 0; }
  [[nodiscard]] Home home() const { return block_->owner.raw().home; }
  [[nodiscard]] bool is_shared() const { return block_.use_count() > 1 || (block_ && block_->loan); }

  void check_loan() const {
    if (block_ && block_->loan) block_->loan->check();
  }

  template <Element T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data());
  }

  [[nodiscard]] char* byte(std::size_t offset) const { return static_cast<char*>(data()) + offset; }

  void count_front(std::size_t front) const {
    if (front > block_->counted) block_->recount(front);
  }

  /// Declares that the first `front` bytes will not be read again. They go back to the system if this kind of memory
  /// allows it.
  void give_back_front(std::size_t front) const {
    const auto discard = block_->owner.raw().discard;
    if (discard == nullptr) return;
    discard(block_->data, block_->bytes, front);
    block_->recount(block_->bytes - front);
  }

  [[nodiscard]] const Purpose& purpose() const { return block_->purpose; }

  void repurpose(const Purpose& purpose) const { block_->owner.alter(*block_, purpose, block_->counted); }

 private:
  struct Block : Allocation {
    Allocator& owner;
    std::shared_ptr<const BackingFile> file;
    std::uint64_t file_offset = 0;
    std::shared_ptr<const Loan> loan;

    Block(Allocator& from, std::size_t size, std::size_t used, const Purpose& why)
        : Allocation{why, size, used}, owner(from) {
      owner.allocate(*this);
    }
    Block(Allocator& home, void* lent, std::size_t size, const Purpose& why, std::shared_ptr<const Loan> from)
        : Allocation{why, size, size}, owner(home), loan(std::move(from)) {
      data = lent;
    }

    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block() {
      if (file) file->release(file_offset, bytes);
      if (!loan) owner.release(*this);
    }

    void recount(std::size_t used) { owner.alter(*this, purpose, used); }
  };

  std::shared_ptr<Block> block_;
};

}  // namespace slimgrad::detail
