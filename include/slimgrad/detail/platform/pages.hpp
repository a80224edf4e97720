#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <limits>

#include "slimgrad/detail/platform/windows.hpp"

#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <sys/sysinfo.h>
#elif defined(__APPLE__)
#include <mach/mach.h>
#endif

namespace slimgrad::detail::cpu {

/// What `salvage_pages` did: how many bytes of pages it moved from an idle block to a new one.
struct Salvage {
  std::size_t moved = 0;
  std::size_t left = 0;  // The size that the idle block has afterwards.
};

/// From this size on a block has its own mapping, so that freeing it returns it to the system.
inline constexpr std::size_t mapped_from = std::size_t{64} << 10;

#ifdef __linux__

inline constexpr std::size_t huge_page = std::size_t{2} << 20;

inline void* map_pages(std::size_t bytes) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t length = (bytes + page - 1) / page * page;
  const std::size_t slack = length >= huge_page ? huge_page : 0;
  void* mapping = mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  // Faulting in small pages costs more than most kernels, and only aligned ranges get huge ones.
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(mapping) % huge_page;
  char* start = static_cast<char*>(mapping) + head;
  if (head > 0) munmap(mapping, head);
  munmap(start + length, slack - head);
  madvise(start, length, MADV_HUGEPAGE);
  return start;
}

inline void unmap_pages(void* data, std::size_t bytes) noexcept { munmap(data, bytes); }
inline void drop_pages(void* data, std::size_t bytes) noexcept { madvise(data, bytes, MADV_DONTNEED); }

inline std::size_t shorten_pages(void* data, std::size_t bytes, std::size_t most) noexcept {
  const std::size_t left = most / huge_page * huge_page;
  if (left > 0 && left < bytes) munmap(static_cast<char*>(data) + left, bytes - left);
  return left;
}

/// Remaps huge pages from the end of an idle block to `to`, which costs far less than zeroing new ones. They move one
/// by one: mremap cannot span two mappings, and each page that has moved is a mapping of its own.
inline Salvage salvage_pages(void* data, std::size_t bytes, void* to, std::size_t wanted) noexcept {
  if (bytes < huge_page || wanted < huge_page) return {0, bytes};
  Salvage done{0, shorten_pages(data, bytes, bytes)};
  char* const from = static_cast<char*>(data);
  for (; done.left > 0 && done.moved + huge_page <= wanted; done.left -= huge_page, done.moved += huge_page) {
    char* const place = static_cast<char*>(to) + done.moved;
    if (mremap(from + done.left - huge_page, huge_page, huge_page, MREMAP_MAYMOVE | MREMAP_FIXED, place) != MAP_FAILED)
      continue;
    // The call may have unmapped its target before it failed. A block with a hole would only crash later.
    const void* mended =
        mmap(place, huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (mended == MAP_FAILED && errno != EEXIST) std::abort();
    break;
  }
  return done;
}

inline std::size_t resident_bytes() noexcept {
  std::size_t pages = 0;
  if (std::FILE* file = std::fopen("/proc/self/statm", "re")) {
    if (std::fscanf(file, "%*s %zu", &pages) != 1) pages = 0;
    std::fclose(file);
  }
  return pages * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

/// Memory and swap together.
inline std::size_t installed_bytes() {
  struct sysinfo info{};
  if (sysinfo(&info) != 0) return std::numeric_limits<std::size_t>::max();
  return (info.totalram + info.totalswap) * info.mem_unit;
}

#else

#ifdef _WIN32

inline void* map_pages(std::size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}
inline void unmap_pages(void* data, std::size_t /*bytes*/) noexcept { VirtualFree(data, 0, MEM_RELEASE); }

inline void drop_pages(void* data, std::size_t bytes) noexcept {
  if (bytes > 0) VirtualFree(data, bytes, MEM_DECOMMIT);  // A length of 0 would mean the whole block.
}

inline std::size_t resident_bytes() noexcept {
  PROCESS_MEMORY_COUNTERS counters{};
  return GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof(counters)) != 0 ? counters.WorkingSetSize : 0;
}

#else

inline void* map_pages(std::size_t bytes) {
  void* const mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return mapping == MAP_FAILED ? nullptr : mapping;
}

inline void unmap_pages(void* data, std::size_t bytes) noexcept { munmap(data, bytes); }
inline void drop_pages(void* data, std::size_t bytes) noexcept { madvise(data, bytes, MADV_FREE); }

inline std::size_t resident_bytes() noexcept {
#ifdef __APPLE__
  mach_task_basic_info info{};
  mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
  if (task_info(mach_task_self(), MACH_TASK_BASIC_INFO, reinterpret_cast<task_info_t>(&info), &count) == KERN_SUCCESS)
    return info.resident_size;
#endif
  return 0;
}

#endif

// Only Linux can move pages between blocks. The others' swap grows, so they have no fixed size.
inline Salvage salvage_pages(void* /*data*/, std::size_t bytes, void* /*to*/, std::size_t /*wanted*/) noexcept {
  return {0, bytes};
}
inline std::size_t shorten_pages(void* /*data*/, std::size_t /*bytes*/, std::size_t /*most*/) noexcept { return 0; }
inline std::size_t installed_bytes() { return std::numeric_limits<std::size_t>::max(); }

#endif

/// Returns null when the system refuses.
inline void* allocate_pages(std::size_t bytes) {
  return bytes < mapped_from ? std::malloc(bytes > 0 ? bytes : 1) : map_pages(bytes);
}

inline void release_pages(void* data, std::size_t bytes) noexcept {
  bytes < mapped_from ? std::free(data) : unmap_pages(data, bytes);
}

/// Returns the first `front` bytes to the system. They must be the whole block, or a whole number of pages.
inline void discard_pages(void* data, std::size_t bytes, std::size_t front) noexcept {
  if (bytes >= mapped_from) drop_pages(data, front);
}

}  // namespace slimgrad::detail::cpu
