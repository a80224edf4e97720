#include "support/heap.hpp"

#include <cstddef>
#include <cstdlib>
#include <new>

void* operator new(std::size_t bytes) {
  void* block = heap::refuses() ? nullptr : std::malloc(bytes > 0 ? bytes : 1);
  if (block == nullptr) throw std::bad_alloc();
  ++heap::blocks;
  return block;
}

void operator delete(void* block) noexcept {
  heap::blocks -= block != nullptr ? 1 : 0;
  std::free(block);
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }
