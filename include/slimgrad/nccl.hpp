#pragma once

// Training on several GPUs, with a process for each. Link slimgrad::nccl, and start the program with mpirun.

#include <array>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <nccl.h>
#include <numeric>
#include <string_view>
#include <thread>

#include "slimgrad/detail/backend/cuda.hpp"
#include "slimgrad/detail/distributed/mpi_group.hpp"
#include "slimgrad/train/parallel_step.hpp"

namespace slimgrad {
namespace detail {

/// Control messages go over MPI, and tensors over NCCL, on a CUDA stream of their own.
class NcclCollectives final : public Collectives, cuda::LostWork {
 public:
  explicit NcclCollectives(MpiGroup& members) : Collectives(members) {
    const int local_rank = rank_on_machine(members);
    ncclUniqueId id{};
    group.run_collectively([&] {
      if (cuda::settings().chosen_device < 0) set_gpu(gpu_count() == 1 ? 0 : local_rank);
      const cuda::ContextLock gpu;
      cuda::check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream");
      for (cudaEvent_t& event : done_)
        cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
      if (group.rank == 0) check(ncclGetUniqueId(&id), "start");
      group.all_gather({.kind = ProcessGroup::MessageKind::Connect});
    });
    members.broadcast(&id, sizeof(id), 0, "introduce the ranks to NCCL");
    const cuda::ContextLock gpu;
    check(ncclCommInitRank(&comm_, group.size, id, group.rank), "connect the GPUs, of which each rank needs its own");
    std::thread([this] { watch(); }).detach();  // This object lasts to the end.
  }

  void start_reduce_scatter(const BucketView& view) override {
    const ncclDataType_t type = view.type == Type::Double ? ncclFloat64 : ncclFloat32;
    const std::size_t size = size_of(view.type);
    start(view.number, [&] {
      if (is_nearly_full(view))
        return ncclReduceScatter(view.chunks, view.sums, view.stride / size, type, ncclSum, comm_, stream_);
      return for_each_chunk(view, [&](char* chunk, std::size_t bytes, int rank) {
        return ncclReduce(chunk, view.sums, bytes / size, type, ncclSum, rank, comm_, stream_);
      });
    });
  }

  void start_all_gather(const BucketView& view) override {
    start(view.number, [&] {
      if (is_nearly_full(view))
        return ncclAllGather(view.chunks + group.rank * view.stride, view.chunks, view.stride, ncclUint8, comm_,
                             stream_);
      return for_each_chunk(view, [&](char* chunk, std::size_t bytes, int rank) {
        return ncclBroadcast(chunk, chunk, bytes, ncclUint8, rank, comm_, stream_);
      });
    });
  }

  void finish(const BucketView& view) override { await(view.number); }

  void broadcast(void* data, std::size_t bytes, int root) override {
    start(most_buckets, [&] { return ncclBroadcast(data, data, bytes, ncclUint8, root, comm_, stream_); });
    await(most_buckets);
  }

 private:
  static int rank_on_machine(MpiGroup& members) {
    MPI_Comm machine = MPI_COMM_NULL;
    int rank = 0;
    members.check(MPI_Comm_split_type(members.comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine),
                  "find this machine's ranks");
    MPI_Comm_rank(machine, &rank);
    MPI_Comm_free(&machine);
    return rank;
  }

  /// When a peer or a link is lost, NCCL's kernels wait for ever, and so does the host. Aborting ends them, and the
  /// next wait throws. If none has come after half a minute, the process is stuck elsewhere, and is ended.
  void watch() {
    for (ncclResult_t status = ncclSuccess; failure_ == ncclSuccess;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      const ncclResult_t asked = ncclCommGetAsyncError(comm_, &status);
      failure_ = asked != ncclSuccess ? asked : status == ncclInProgress ? ncclSuccess : status;
    }
    cuda::context().lost = this;
    std::thread([this] {
      const std::lock_guard lock(starting_);
      ncclCommAbort(comm_);
    }).detach();
    std::this_thread::sleep_for(std::chrono::seconds(30));
    if (has_raised_) return;
    std::fprintf(stderr, "slimgrad: NCCL could not finish a transfer: %s\n", ncclGetErrorString(failure_));
    std::_Exit(1);
  }

  [[noreturn]] void raise() override {
    has_raised_ = true;
    report(failure_, "finish a transfer");
  }

  void check(ncclResult_t status, std::string_view doing) const {
    if (status != ncclSuccess) report(status, doing);
  }

  [[noreturn]] void report(ncclResult_t status, std::string_view doing) const {
    group.abandon("NCCL has failed");
    fail<DeviceError>("NCCL could not ", doing, ": ", ncclGetErrorString(status), "; NCCL_DEBUG=WARN says more");
  }

  /// NCCL's fastest collectives need chunks of equal length, so they also send the unused tail of each. That pays only
  /// if the bucket is nearly full.
  static bool is_nearly_full(const BucketView& view) {
    return 4 * std::accumulate(view.bytes.begin(), view.bytes.end(), std::size_t{0}) >=
           3 * view.stride * view.bytes.size();
  }

  template <std::invocable<char*, std::size_t, int> Send>
  ncclResult_t for_each_chunk(const BucketView& view, Send send) const {
    ncclResult_t status = ncclGroupStart();
    if (status != ncclSuccess) return status;
    for (int rank = 0; rank < group.size && status == ncclSuccess; ++rank) {
      if (view.bytes[rank] > 0) status = send(view.chunks + rank * view.stride, view.bytes[rank], rank);
    }
    const ncclResult_t ended = ncclGroupEnd();
    return status != ncclSuccess ? status : ended;
  }

  template <std::invocable Enqueue>
  void start(int number, Enqueue enqueue) {
    const cuda::ContextLock gpu;
    if (failure_ != ncclSuccess) raise();  // An abort may hold the lock for long.
    const std::lock_guard lock(starting_);
    if (failure_ != ncclSuccess) raise();
    gpu->order(gpu->stream, stream_);
    check(enqueue(), "start a transfer");
    cuda::check(cudaEventRecord(done_[number], stream_), "record an event");
  }

  void await(int number) {
    const cuda::ContextLock gpu;
    cuda::check(cudaStreamWaitEvent(gpu->stream, done_[number], 0), "order its streams");
  }

  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::array<cudaEvent_t, most_buckets + 1> done_{};  // The last is for broadcasts.
  std::mutex starting_;                               // Aborting frees the communicator.
  std::atomic<ncclResult_t> failure_ = ncclSuccess;
  std::atomic<bool> has_raised_ = false;
};

}  // namespace detail

/// The process group of `update::DataParallel` on GPUs, with the members and constructors of MpiCommunicator. Unless a
/// GPU has been chosen or used already, the ranks of each machine take its GPUs in order. A rank that can see only
/// one GPU, as under Slurm, takes that.
class NcclCommunicator : public detail::Communicator<Cuda> {
 public:
  NcclCommunicator() : NcclCommunicator(MPI_COMM_WORLD) {}

  explicit NcclCommunicator(MPI_Comm ranks)
      : Communicator(detail::lasting_for<"NCCL collectives", detail::NcclCollectives>(detail::MpiGroup::of(ranks))) {}
};

}  // namespace slimgrad
