// Runs a kernel a block at a time. Each thread is a fiber, and each warp goes as far as it can before the next one
// starts, which is the worst case for a missing barrier.

#include <boost/context/fiber.hpp>
#include <cstdint>
#include <functional>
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
  unsigned distance = 0;
  std::uint64_t offered = 0;
  std::uint64_t received = 0;
};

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
      warp[lane].received = warp[lane ^ warp[lane].distance].offered;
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

std::uint64_t shuffle_xor(unsigned mask, std::uint64_t value, unsigned distance) {
  Thread& self = threads[threadIdx.x];
  self.mask = mask;
  self.distance = distance % warp_size;
  self.offered = value;
  pause(State::AtShuffle);
  return self.received;
}

/// Blocks have one axis here, and grids two.
cudaError_t launch(const Kernel& kernel, dim3 grid, dim3 block, void** arguments, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  const bool fails = settings.launches_before_failure == 0;
  if (settings.launches_before_failure >= 0) --settings.launches_before_failure;
  if (fails) return settings.failure;
  if (block.x == 0 || block.x > most_threads || block.y * block.z * grid.z != 1 || grid.x == 0 || grid.x > INT32_MAX ||
      grid.y == 0 || grid.y > 65'535) {
    return cudaErrorInvalidConfiguration;
  }
  ++counts.launches;
  std::vector<std::vector<char>> copies;
  for (const std::size_t size : kernel.sizes) {
    const auto* const argument = static_cast<const char*>(*arguments++);
    copies.emplace_back(argument, argument + size);
  }
  return enqueue(
      stream, [grid, block, function = kernel.function, call = kernel.call, copies = std::move(copies)]() mutable {
        std::vector<void*> pointers;
        pointers.reserve(copies.size());
        for (std::vector<char>& copy : copies) pointers.push_back(copy.data());
        const std::function<void()> thread = [function, call, first = pointers.data()] { call(function, first); };
        gridDim = grid;
        blockDim = block;
        body = &thread;
        in_some_order(grid.x * grid.y, [&](unsigned index) {
          blockIdx = {index % grid.x, index / grid.x, 0};
          run_block(block.x);
        });
      });
}

}  // namespace simulator
