// Device memory is closed to everyone. An operation's first read and first write of a buffer trap, and are checked
// against the clocks of earlier ones. Each buffer ends at a closed page, and no address is used twice.

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

#include "simulator/machine.hpp"

namespace simulator {
namespace {

constexpr std::size_t arena_bytes = std::size_t{1} << 40;
const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

struct Block {
  char* pages;
  std::size_t mapped;
  char* data;
  std::size_t bytes;
  Clock writes{};
  Clock reads{};
  int access = PROT_NONE;
};

char* arena = nullptr;
std::size_t arena_used = 0;
std::map<const char*, Block> blocks;  // By their first page.
std::map<const char*, std::size_t> pinned;
std::vector<std::pair<char*, std::size_t>> opened;
thread_local const Moment* running = nullptr;

bool in_arena(const void* address) { return address >= arena && address < arena + arena_used; }

Block* block_at(const void* address) {
  auto found = blocks.upper_bound(static_cast<const char*>(address));
  if (found == blocks.begin()) return nullptr;
  Block& block = (--found)->second;
  return address < block.pages + block.mapped ? &block : nullptr;
}

bool is_device(const void* address, std::size_t bytes) {
  const Block* block = block_at(address);
  return block && address >= block->data && static_cast<const char*>(address) + bytes <= block->data + block->bytes;
}

bool is_pinned(const void* address, std::size_t bytes) {
  auto found = pinned.upper_bound(static_cast<const char*>(address));
  if (found == pinned.begin()) return false;
  --found;
  return static_cast<const char*>(address) + bytes <= found->first + found->second;
}

void touch(Block& block, bool writes) {
  for (int i = 0; i < most_streams; ++i) {
    if (running->clock[i] < std::max(block.writes[i], writes ? block.reads[i] : 0)) {
      fault("race: two streams use one buffer with no event between them");
    }
  }
  (writes ? block.writes : block.reads)[running->stream] = running->clock[running->stream];
}

/// Where the processor does not say, a write traps a second time once the block can be read.
bool is_write([[maybe_unused]] const void* context) {
#ifdef __x86_64__
  return (static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2) != 0;
#else
  return false;
#endif
}

void on_trap(int /*signal*/, siginfo_t* info, void* context) {
  char* address = static_cast<char*>(info->si_addr);
  if (!in_arena(address)) {
    std::signal(SIGSEGV, SIG_DFL);
    return;
  }
  // Traps come only from code that touches tensors, never from inside the C library's own locks.
  // NOLINTBEGIN(bugprone-signal-handler)
  const std::lock_guard lock(mutex);
  Block* block = block_at(address);
  if (block == nullptr || running == nullptr) {
    fault(running ? "out of bounds: device memory was used past its end, or after it was freed"
                  : "host access: host code touched device memory");
    mprotect(opened.emplace_back(address - (address - arena) % page, page).first, page, PROT_READ | PROT_WRITE);
    return;
  }
  const bool writes = block->access == PROT_READ || is_write(context);
  touch(*block, writes);
  if (block->access == PROT_NONE) opened.emplace_back(block->pages, block->mapped);
  block->access = writes ? PROT_READ | PROT_WRITE : PROT_READ;
  mprotect(block->pages, block->mapped, block->access);
  // NOLINTEND(bugprone-signal-handler)
}

void close_all() {
  for (const auto& [pages, length] : opened) {
    if (Block* block = block_at(pages)) block->access = PROT_NONE;
    mprotect(pages, length, PROT_NONE);
  }
  opened.clear();
}

char* map_closed(char* at, std::size_t bytes) {
  void* mapping = mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
  if (mapping == MAP_FAILED) std::abort();
  return static_cast<char*>(mapping);
}

Block& add_block(std::size_t bytes) {
  if (arena == nullptr) {
    arena = map_closed(nullptr, arena_bytes);
    struct sigaction action{};
    action.sa_sigaction = on_trap;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, nullptr);
  }
  const std::size_t padded = (bytes + 15) / 16 * 16;
  const std::size_t mapped = (padded + page - 1) / page * page;
  // Opening and closing a large buffer costs far less in huge pages.
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  if (mapped >= huge_page) arena_used += -reinterpret_cast<std::uintptr_t>(arena + arena_used) % huge_page;
  char* pages = arena + arena_used;
  if (mapped >= huge_page) madvise(pages, mapped, MADV_HUGEPAGE);
  arena_used += mapped + page;
  if (arena_used > arena_bytes) std::abort();
  return blocks.emplace(pages, Block{pages, mapped, pages + mapped - padded, bytes}).first->second;
}

}  // namespace

void run_on_device(const Moment& moment, const std::function<void()>& work) {
  close_all();
  running = &moment;
  work();
  running = nullptr;
  close_all();
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaMallocFromPoolAsync(void** data, std::size_t bytes, cudaMemPool_t /*pool*/, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (bytes == 0) return cudaErrorInvalidValue;
  if (counts.device_bytes + bytes > settings.device_room) return cudaErrorMemoryAllocation;
  counts.device_bytes += bytes;
  counts.peak_device_bytes = std::max(counts.peak_device_bytes, counts.device_bytes);
  counts.reserved_bytes = std::max(counts.reserved_bytes, counts.device_bytes);
  Block& block = add_block(bytes);
  *data = block.data;
  return enqueue(stream, [&block] {
    touch(block, true);
    mprotect(block.pages, block.mapped, PROT_READ | PROT_WRITE);
    std::memset(block.pages, 0xFF, block.mapped);  // NaN in both real types.
    opened.emplace_back(block.pages, block.mapped);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  const std::lock_guard lock(mutex);
  *attributes = {};
  attributes->type = is_device(data, 1) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  attributes->device = current_device;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  Block* block = block_at(data);
  if (block == nullptr || block->data != data) {
    fault("a pointer that is not a buffer was freed");
    return cudaErrorInvalidValue;
  }
  counts.device_bytes -= block->bytes;
  return enqueue(stream, [block] {
    touch(*block, true);
    blocks.erase(map_closed(block->pages, block->mapped));
  });
}

cudaError_t cudaHostAlloc(void** data, std::size_t bytes, unsigned /*flags*/) {
  const std::lock_guard lock(mutex);
  if (counts.pinned_bytes + bytes > settings.pinned_room) return cudaErrorMemoryAllocation;
  *data = std::memset(std::malloc(bytes), 0xFF, bytes);
  pinned[static_cast<char*>(*data)] = bytes;
  counts.pinned_bytes += bytes;
  ++counts.pinnings;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  const std::lock_guard lock(mutex);
  const auto entry = pinned.extract(static_cast<char*>(data));
  if (entry.empty()) return cudaErrorInvalidValue;
  counts.pinned_bytes -= entry.mapped();
  std::free(data);
  return cudaSuccess;
}

/// A copy with ordinary memory may or may not wait, so it counts as a wait and runs as late as any other.
cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t width, std::size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (width > std::min(to_pitch, from_pitch) || (height > 1 && std::max(to_pitch, from_pitch) > INT32_MAX))
    return cudaErrorInvalidPitchValue;
  const std::size_t written = (height - 1) * to_pitch + width;
  const std::size_t read = (height - 1) * from_pitch + width;
  const bool up = kind == cudaMemcpyHostToDevice;
  const bool down = kind == cudaMemcpyDeviceToHost;
  if (!(down ? !in_arena(to) : is_device(to, written)) || !(up ? !in_arena(from) : is_device(from, read))) {
    fault("out of bounds: a copy's pointers do not match its size and direction");
    return cudaErrorInvalidValue;
  }
  const auto is_locked = [=] { return up ? is_pinned(from, read) : !down || is_pinned(to, written); };
  const bool was_locked = is_locked();
  counts.host_waits += was_locked ? 0 : 1;
  if (up || down) {
    (up ? counts.bytes_to_device : counts.bytes_to_host) += width * height;
    counts.copies_on_kernel_stream += is_kernel_stream(stream) ? 1 : 0;
  }
  return enqueue(stream, [=] {
    if (was_locked && !is_locked()) return fault("pinned memory was freed before its copy ran");
    for (std::size_t row = 0; row < height; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
