#pragma once

// Copies between a device's memory and buffers that are in a file or in pinned memory.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/backend/host_store.hpp"
#include "slimgrad/detail/platform/threads.hpp"
#include "slimgrad/detail/storage/residence.hpp"

namespace slimgrad::detail {

/// Calls `move(first, count)` on parts of `count` items at once, since one core copies far slower than memory allows.
inline void in_parallel_parts(Index count, Index item_bytes, FunctionRef<void(Index first, Index count)> move) {
  const int tasks = cpu::tasks_for(static_cast<double>(count * item_bytes), 128 << 10);
  cpu::run_tasks(tasks, [&](int task) {
    const Range mine = even_part(count, 1, task, tasks);
    move(mine.begin, mine.end - mine.begin);
  });
}

/// Copies runs of bytes of a remote buffer, from `offset` on, to the device's memory, where they are `to_pitch` apart.
template <Device D>
void fetch_runs(const Buffer& from, std::size_t offset, Runs runs, char* to, Index to_pitch) {
  const bool is_one_run = runs.count == 1 || (runs.pitch == runs.length && to_pitch == runs.length);
  const BackingFile* const file = from.file();
  if constexpr (HasSideCopies<D>) {
    const Runs joined = is_one_run ? Runs{.length = runs.count * runs.length} : runs;
    if (file == nullptr) return Backend<D>::fetch(from.byte(offset), joined, to, to_pitch);
  }
  const Index item_bytes = is_one_run ? 1 : to_pitch;
  move_through_host(device_info<D>, true, to, is_one_run ? runs.count * runs.length : runs.count, item_bytes,
                    [&](Index start, Index items, char* host) {
                      in_parallel_parts(items, item_bytes, [&](Index first, Index count) {
                        const std::size_t at = offset + (start + first) * (is_one_run ? 1 : runs.pitch);
                        const Runs part = is_one_run ? Runs{.length = count} : Runs{count, runs.length, runs.pitch};
                        char* const place = host + first * item_bytes;
                        if (file != nullptr) return file->read(from.file_offset() + at, part, place, to_pitch);
                        for (Index i = 0; i < part.count; ++i)
                          std::copy_n(from.byte(at + i * part.pitch), part.length, place + i * to_pitch);
                      });
                    });
  if (file != nullptr) file->check();
}

template <Device D>
void fetch_bytes(const Buffer& from, std::size_t offset, std::size_t bytes, char* to) {
  fetch_runs<D>(from, offset, {.length = static_cast<Index>(bytes)}, to, 0);
}

/// The reverse of `fetch_bytes`. Writes to one file take turns, so threads would not help.
template <Device D>
void write_back(char* from, const Buffer& to, std::size_t offset, std::size_t bytes) {
  if constexpr (HasSideCopies<D>) {
    if (to.file() == nullptr) return Backend<D>::write_back(from, to.byte(offset), static_cast<Index>(bytes));
  }
  move_through_host(
      device_info<D>, false, from, static_cast<Index>(bytes), 1,
      [&](Index first, Index count, char* host) { write_bytes(device_info<D>, host, to, offset + first, count); });
}

/// Where a buffer would start, if `part` held what comes after its first `skipped` bytes. Kernels then find each
/// element at its usual offset, on which its rounding noise depends.
inline char* origin_of(void* part, std::size_t skipped) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): as a pointer it would be out of bounds
  return reinterpret_cast<char*>(reinterpret_cast<std::uintptr_t>(part) - skipped);
}

}  // namespace slimgrad::detail
