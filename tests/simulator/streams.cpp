// Streams are queues whose work runs as late, or as early, as their events allow.

#include <deque>
#include <utility>
#include <vector>

#include "simulator/machine.hpp"

using simulator::Clock;

struct CUstream_st {  // NOLINT(readability-identifier-naming): the toolkit's name
  struct Operation {
    std::function<void()> work;
    Clock clock;
  };

  int index;
  int device = simulator::current_device;
  std::deque<Operation> queue{};
  Clock clock{};
};

struct CUevent_st {  // NOLINT(readability-identifier-naming)
  Clock clock{};
};

namespace simulator {
namespace {

std::vector<cudaStream_t> streams;
Clock done;
Clock seen_by_host;

/// A stream that has yet to get as far as `clock`, or null.
cudaStream_t behind(const Clock& clock, cudaStream_t except = nullptr) {
  for (cudaStream_t stream : streams) {
    if (stream != except && done[stream->index] < clock[stream->index]) return stream;
  }
  return nullptr;
}

cudaStream_t blocker_of(cudaStream_t stream) { return behind(stream->queue.front().clock, stream); }

void run_until(const Clock& clock) {
  while (cudaStream_t next = behind(clock)) {
    while (cudaStream_t blocker = blocker_of(next)) next = blocker;
    if (settings.streams == Streams::OthersFirst || (settings.streams == Streams::Random && dice() % 2 == 0)) {
      const auto other = std::find_if(streams.begin(), streams.end(), [&](cudaStream_t stream) {
        return stream != next && !stream->queue.empty() && blocker_of(stream) == nullptr;
      });
      if (other != streams.end()) next = *other;
    }
    const CUstream_st::Operation operation = std::move(next->queue.front());
    next->queue.pop_front();
    run_on_device({next->index, operation.clock}, operation.work);
    ++done[next->index];
  }
}

void wait_on_host(const Clock& clock) {
  run_until(clock);
  run_on_device({}, [] {});  // Closes what a host access has opened.
  join(seen_by_host, clock);
}

}  // namespace

bool is_kernel_stream(cudaStream_t stream) { return stream == streams.front(); }

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  if (stream == nullptr) fault("the default stream was used");
  if (stream == nullptr || stream->device != current_device) return cudaErrorInvalidResourceHandle;
  if (!settings.runs_work) return cudaSuccess;
  join(stream->clock, seen_by_host);
  ++stream->clock[stream->index];
  stream->queue.push_back({std::move(work), stream->clock});
  if (settings.streams == Streams::Eager || (settings.streams == Streams::Random && dice() % 4 == 0)) {
    run_until(stream->clock);
  }
  return cudaSuccess;
}

}  // namespace simulator

using simulator::mutex;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::lock_guard lock(mutex);
  if (simulator::streams.size() == simulator::most_streams) return cudaErrorMemoryAllocation;
  *stream = simulator::streams.emplace_back(new CUstream_st{static_cast<int>(simulator::streams.size())});
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  ++simulator::counts.host_waits;
  simulator::wait_on_host(stream->clock);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const std::lock_guard lock(mutex);
  for (cudaStream_t stream : simulator::streams) cudaStreamSynchronize(stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  event->clock = stream->clock;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(mutex);
  if (simulator::behind(event->clock) != nullptr) ++simulator::counts.host_waits;
  simulator::wait_on_host(event->clock);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::lock_guard lock(mutex);
  simulator::join(stream->clock, event->clock);
  return cudaSuccess;
}
