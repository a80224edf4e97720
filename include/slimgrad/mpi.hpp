#pragma once

// Training on the CPUs of several processes. Link slimgrad::mpi, and start the program with mpirun.

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "slimgrad/detail/distributed/mpi_group.hpp"
#include "slimgrad/train/parallel_step.hpp"

namespace slimgrad {
namespace detail {

class MpiCollectives final : public Collectives {
 public:
  explicit MpiCollectives(MpiGroup& members) : Collectives(members), mpi_(members) { requests_.fill(MPI_REQUEST_NULL); }

  // Each chunk goes straight to its rank, which sums its chunks in `finish`. That sends the fewest bytes and fixes the
  // order of each sum; MPI_Ireduce_scatter promises neither.
  void start_reduce_scatter(const BucketView& view) override {
    Transfer& transfer = begin(view, true);
    transfer.counts.assign(group.size, view.bytes[group.rank]);
    mpi_.check(
        MPI_Ialltoallv(view.chunks, view.bytes.data(), transfer.offsets.data(), MPI_BYTE, view.sums,
                       transfer.counts.data(), transfer.offsets.data(), MPI_BYTE, mpi_.comm, &requests_[view.number]),
        "send gradients");
  }

  void start_all_gather(const BucketView& view) override {
    mpi_.check(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, view.chunks, view.bytes.data(),
                               begin(view, false).offsets.data(), MPI_BYTE, mpi_.comm, &requests_[view.number]),
               "send weights");
  }

  void finish(const BucketView& view) override {
    mpi_.wait(requests_[view.number], "finish a transfer");
    if (!transfers_[view.number].reduces) return;
    const Shape shape(view.bytes[group.rank] / size_of(view.type));
    with_computed(view.type, [&]<Real T>(T) {
      const auto term = [&](int rank) { return Region<T>({view.sums + rank * view.stride, view.type}, shape); };
      for (int rank = 1; rank < group.size; ++rank) copy<T, Cpu>(shape, term(rank), {term(0), Write::Add});
    });
  }

  void poll() override {
    int done = 0;
    mpi_.check(MPI_Testall(most_buckets, requests_.data(), &done, MPI_STATUSES_IGNORE), "finish a transfer");
  }

  void broadcast(void* data, std::size_t bytes, int root) override {
    constexpr std::size_t most = 1 << 30;  // MPI counts in int.
    for (std::size_t done = 0; done < bytes; done += most) {
      const int count = static_cast<int>(std::min(most, bytes - done));
      mpi_.broadcast(static_cast<char*>(data) + done, count, root, "send weights");
    }
  }

 private:
  /// MPI reads these until the transfer is over.
  struct Transfer {
    std::vector<int> offsets;
    std::vector<int> counts;
    bool reduces = false;
  };

  Transfer& begin(const BucketView& view, bool reduces) {
    Transfer& transfer = transfers_[view.number];
    transfer.reduces = reduces;
    transfer.offsets.resize(group.size);
    for (int rank = 0; rank < group.size; ++rank) transfer.offsets[rank] = static_cast<int>(rank * view.stride);
    return transfer;
  }

  MpiGroup& mpi_;
  std::array<Transfer, most_buckets> transfers_;
  std::array<MPI_Request, most_buckets> requests_{};
};

}  // namespace detail

/// The process group of `update::DataParallel` on the CPU. It has `rank()`, `size()` and `mean(value)`. Every rank must
/// construct it.
class MpiCommunicator : public detail::Communicator<Cpu> {
 public:
  /// Spans every process of the job. If MPI is not initialized, this initializes it, and finalizes it at exit.
  MpiCommunicator() : MpiCommunicator(MPI_COMM_WORLD) {}

  /// Spans the processes of an existing MPI communicator.
  explicit MpiCommunicator(MPI_Comm ranks)
      : Communicator(detail::lasting_for<"MPI collectives", detail::MpiCollectives>(detail::MpiGroup::of(ranks))) {}
};

}  // namespace slimgrad
