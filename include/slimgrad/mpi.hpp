#pragma once

// Training on the CPUs of several processes. Link slimgrad::mpi, and start the program with mpirun.

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "slimgrad/distributed/data_parallel.hpp"
#include "slimgrad/distributed/mpi_team.hpp"

namespace slimgrad {
namespace detail {

class MpiCollectives final : public Collectives {
 public:
  explicit MpiCollectives(MpiTeam& members) : Collectives(members), mpi_(members) { requests_.fill(MPI_REQUEST_NULL); }

  // Each lane goes straight to its rank, which adds them up in `finish`. That sends the fewest bytes and fixes the
  // order of each sum; MPI_Ireduce_scatter promises neither.
  void start_reduce_scatter(const Parcel& parcel) override {
    Transfer& transfer = begin(parcel, true);
    transfer.counts.assign(team.size, parcel.bytes[team.rank]);
    mpi_.check(
        MPI_Ialltoallv(parcel.lanes, parcel.bytes.data(), transfer.offsets.data(), MPI_BYTE, parcel.sums,
                       transfer.counts.data(), transfer.offsets.data(), MPI_BYTE, mpi_.comm, &requests_[parcel.number]),
        "send gradients");
  }

  void start_all_gather(const Parcel& parcel) override {
    mpi_.check(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, parcel.lanes, parcel.bytes.data(),
                               begin(parcel, false).offsets.data(), MPI_BYTE, mpi_.comm, &requests_[parcel.number]),
               "send weights");
  }

  void finish(const Parcel& parcel) override {
    mpi_.check(MPI_Wait(&requests_[parcel.number], MPI_STATUS_IGNORE), "finish a transfer");
    if (!transfers_[parcel.number].reduces) return;
    const Shape shape(parcel.bytes[team.rank] / size_of(parcel.type));
    with_computed(parcel.type, [&]<Real T>(T) {
      const auto term = [&](int rank) { return Region<T>({parcel.sums + rank * parcel.stride, parcel.type}, shape); };
      for (int rank = 1; rank < team.size; ++rank) copy<T, Cpu>(shape, term(rank), {term(0), Write::Add});
    });
  }

  void tend() override {
    int done = 0;
    mpi_.check(MPI_Testall(most_parcels, requests_.data(), &done, MPI_STATUSES_IGNORE), "finish a transfer");
  }

  void broadcast(void* data, std::size_t bytes, int root) override {
    constexpr std::size_t most = 1 << 30;  // MPI counts in int.
    for (std::size_t done = 0; done < bytes; done += most) {
      const int count = static_cast<int>(std::min(most, bytes - done));
      mpi_.check(MPI_Bcast(static_cast<char*>(data) + done, count, MPI_BYTE, root, mpi_.comm), "send weights");
    }
  }

 private:
  /// MPI reads these until the transfer is over.
  struct Transfer {
    std::vector<int> offsets;
    std::vector<int> counts;
    bool reduces = false;
  };

  Transfer& begin(const Parcel& parcel, bool reduces) {
    Transfer& transfer = transfers_[parcel.number];
    transfer.reduces = reduces;
    transfer.offsets.resize(team.size);
    for (int rank = 0; rank < team.size; ++rank) transfer.offsets[rank] = static_cast<int>(rank * parcel.stride);
    return transfer;
  }

  MpiTeam& mpi_;
  std::array<Transfer, most_parcels> transfers_;
  std::array<MPI_Request, most_parcels> requests_{};
};

}  // namespace detail

/// The ranks of `update::DataParallel` on the CPU: `rank()`, `size()` and `mean(value)`. All of them must construct it.
class MpiCommunicator : public detail::Communicator<Cpu> {
 public:
  /// Every process of the job. If nobody has started MPI, this does, and ends it when the program exits.
  MpiCommunicator() : MpiCommunicator(MPI_COMM_WORLD) {}

  explicit MpiCommunicator(MPI_Comm ranks)
      : Communicator(detail::lasting_for<detail::MpiCollectives>(detail::MpiTeam::of(ranks))) {}
};

}  // namespace slimgrad
