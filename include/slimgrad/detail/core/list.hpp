#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <type_traits>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/core/function_ref.hpp"

namespace slimgrad::detail {

/// A small vector of plain data. Its first few items need no allocation. Planning a step uses a dozen element types: as
/// std::vector they add seconds to the build of every file that trains, and their allocations dominate a small step.
template <class T>
  requires std::is_trivially_copyable_v<T>
class List {
 public:
  List() {}  // NOLINT(modernize-use-equals-default): with = default, `List()` would zero the storage

  explicit List(Index count, const T& value = {}) {
    if (count > capacity_) grow(count);
    while (size_ < count) new (static_cast<void*>(data_ + size_++)) T(value);
  }

  List(List&& other) noexcept { take(other); }

  List& operator=(List&& other) noexcept {
    if (this == &other) return *this;
    release();
    take(other);
    return *this;
  }

  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() { release(); }

  [[nodiscard]] int size() const { return static_cast<int>(size_); }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* begin() { return data_; }
  [[nodiscard]] T* end() { return data_ + size_; }
  [[nodiscard]] const T* begin() const { return data_; }
  [[nodiscard]] const T* end() const { return data_ + size_; }
  T& operator[](Index i) { return data_[i]; }
  const T& operator[](Index i) const { return data_[i]; }

  T& push_back(T item) {
    if (size_ == capacity_) grow(2 * capacity_);
    return *new (static_cast<void*>(data_ + size_++)) T(item);
  }

  T pop_back() { return data_[--size_]; }
  void clear() { size_ = 0; }

 private:
  static constexpr Index inline_capacity =
      512 / sizeof(T) + 1;  // NOLINT(bugprone-sizeof-expression): T may be a pointer

  [[nodiscard]] T* inline_data() { return reinterpret_cast<T*>(storage_); }
  static std::size_t bytes(Index count) { return count * sizeof(T); }  // NOLINT(bugprone-sizeof-expression)

  [[gnu::noinline]] void grow(Index capacity) {
    void* larger = ::operator new(bytes(capacity));
    std::memcpy(larger, static_cast<void*>(data_), bytes(size_));
    release();
    data_ = static_cast<T*>(larger);
    capacity_ = capacity;
  }

  void release() noexcept {
    if (capacity_ > inline_capacity) ::operator delete(static_cast<void*>(data_));
  }

  void take(List& other) noexcept {
    size_ = other.size_;
    capacity_ = other.capacity_;
    data_ = capacity_ > inline_capacity ? other.data_ : inline_data();
    if (capacity_ == inline_capacity) std::memcpy(storage_, other.storage_, bytes(size_));
    other.data_ = other.inline_data();
    other.size_ = 0;
    other.capacity_ = inline_capacity;
  }

  alignas(T) std::byte storage_[sizeof(T[inline_capacity])];
  T* data_ = inline_data();
  Index size_ = 0;
  Index capacity_ = inline_capacity;
};

/// Used in place of std::sort because it is compiled once, to far less code.
SLIMGRAD_OPAQUE inline void heap_sort(List<int>& list, FunctionRef<bool(int, int)> less) {
  std::make_heap(list.begin(), list.end(), less);
  std::sort_heap(list.begin(), list.end(), less);
}

}  // namespace slimgrad::detail
