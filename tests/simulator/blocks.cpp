// Runs a kernel a block at a time. Each thread is a fiber, and each warp goes as far as it can before the next one
// starts, which is the worst case for a missing barrier.

#include <boost/context/fiber.hpp>
#include <cstdint>
#include <functional>
#include <map>
#include <slimgrad/detail/backend/cuda/warp_products.hpp>
#include <utility>
#include <vector>

#include "simulator/language.hpp"
#include "simulator/machine.hpp"

namespace simulator {
namespace {

using boost::context::fiber;

constexpr unsigned warp_size = 32;
constexpr unsigned most_threads = 1024;

enum class State : std::uint8_t { Ready, AtBarrier, AtShuffle, Finished };

struct Thread {
  fiber own;
  fiber scheduler;
  State state = State::Finished;
  unsigned mask = 0;
};

// Lanes read one instruction's offers while the first of them make those of the next.
Offer offered[most_threads];
Offer received[most_threads];

std::map<const void*, std::size_t> shared_limits;  // Of the kernels that have asked for their own.
std::vector<uint4> shared;

Thread* const threads = new Thread[most_threads];  // Never destroyed, since their loops never end.
const std::function<void()>* body = nullptr;

void pause(State state) {
  Thread& self = threads[threadIdx.x];
  self.state = state;
  self.scheduler = std::move(self.scheduler).resume();
}

void resume(unsigned index) {
  Thread& thread = threads[index];
  threadIdx = {index, 0, 0};
  if (!thread.own) {
    thread.own = fiber([&thread](fiber&& scheduler) -> fiber {
      thread.scheduler = std::move(scheduler);
      for (;; pause(State::Finished)) (*body)();
    });
  }
  thread.own = std::move(thread.own).resume();
}

template <class Visit>
void in_some_order(unsigned count, Visit visit) {
  const bool random = settings.threads == Threads::Random;
  const bool backwards = random ? dice() % 2 == 0 : settings.threads == Threads::Backwards;
  for (unsigned i = 0, at = random ? dice() % count : 0; i < count; ++i, at = at + 1 == count ? 0 : at + 1) {
    visit(backwards ? count - 1 - at : at);
  }
}

void run_warp(unsigned first, unsigned size) {
  Thread* warp = threads + first;
  for (unsigned shuffling = 1; shuffling != 0;) {
    shuffling = 0;
    in_some_order(size, [&](unsigned lane) {
      if (warp[lane].state == State::Ready) resume(first + lane);
      if (warp[lane].state == State::AtShuffle) shuffling |= 1U << lane;
    });
    for (unsigned lane = 0; lane < size; ++lane) {
      if (warp[lane].state != State::AtShuffle) continue;
      if ((warp[lane].mask & ~shuffling) != 0) fault("divergence: a shuffle names a thread that does not take part");
      received[first + lane] = offered[first + lane];
      warp[lane].state = State::Ready;
    }
  }
}

void run_block(unsigned size) {
  for (unsigned i = 0; i < size; ++i) threads[i].state = State::Ready;
  for (unsigned waiting = size; waiting > 0;) {
    in_some_order((size + warp_size - 1) / warp_size,
                  [&](unsigned warp) { run_warp(warp * warp_size, std::min(warp_size, size - warp * warp_size)); });
    waiting = 0;
    for (unsigned i = 0; i < size; ++i) {
      if (threads[i].state != State::AtBarrier) continue;
      threads[i].state = State::Ready;
      ++waiting;
    }
    if (waiting != 0 && waiting != size) fault("divergence: only some threads of a block reached a barrier");
  }
}

}  // namespace

void barrier() { pause(State::AtBarrier); }

const Offer* exchange(unsigned mask, const void* value, std::size_t bytes) {
  const unsigned self = threadIdx.x;
  threads[self].mask = mask;
  std::memcpy(offered + self, value, bytes);
  pause(State::AtShuffle);
  return received + self / warp_size * std::size_t{warp_size};
}

/// Blocks have one axis here, and grids two.
cudaError_t launch(const Kernel& kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                   cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  const bool fails = settings.launches_before_failure == 0;
  if (settings.launches_before_failure >= 0) --settings.launches_before_failure;
  if (fails) return settings.failure;
  if (block.x == 0 || block.x > most_threads || block.y * block.z * grid.z != 1 || grid.x == 0 || grid.x > INT32_MAX ||
      grid.y == 0 || grid.y > 65'535) {
    return cudaErrorInvalidConfiguration;
  }
  const auto limit = shared_limits.find(reinterpret_cast<const void*>(kernel.function));
  if (shared_bytes > (limit != shared_limits.end() ? limit->second : 48 << 10)) return cudaErrorInvalidValue;
  ++counts.launches;
  std::vector<std::vector<char>> copies;
  for (const std::size_t size : kernel.sizes) {
    const auto* const argument = static_cast<const char*>(*arguments++);
    copies.emplace_back(argument, argument + size);
  }
  return enqueue(stream, [grid, block, shared_bytes, function = kernel.function, call = kernel.call,
                          copies = std::move(copies)]() mutable {
    std::vector<void*> pointers;
    pointers.reserve(copies.size());
    for (std::vector<char>& copy : copies) pointers.push_back(copy.data());
    const std::function<void()> thread = [function, call, first = pointers.data()] { call(function, first); };
    gridDim = grid;
    blockDim = block;
    body = &thread;
    in_some_order(grid.x * grid.y, [&](unsigned index) {
      blockIdx = {index % grid.x, index / grid.x, 0};
      // It starts as NaN, and so must a guard after it end.
      constexpr uint4 unset{~0U, ~0U, ~0U, ~0U};
      shared.assign(shared_bytes > 0 ? shared_bytes / sizeof(uint4) + 4096 : 0, unset);
      run_block(block.x);
      const auto is_written = [&](const uint4& some) { return std::memcmp(&some, &unset, sizeof(some)) != 0; };
      if (std::any_of(shared.begin() + static_cast<std::ptrdiff_t>(shared_bytes / sizeof(uint4)), shared.end(),
                      is_written))
        fault("out of bounds: shared memory was written past its end");
    });
  });
}

}  // namespace simulator

void* slimgrad::detail::cuda::shared_memory() { return simulator::shared.data(); }

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  const std::lock_guard lock(simulator::mutex);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > simulator::most_shared_bytes)
    return cudaErrorInvalidValue;
  simulator::shared_limits[kernel] = value;
  return cudaSuccess;
}
