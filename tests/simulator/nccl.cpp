// NCCL's collectives as work on simulated streams. The ranks' bytes travel over MPI when that work runs.

#define OMPI_SKIP_MPICXX 1
#include <atomic>
#include <cstring>
#include <mpi.h>
#include <nccl.h>
#include <thread>
#include <vector>

#include "simulator/machine.hpp"

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's name
  MPI_Comm ranks = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
};

namespace {

std::atomic<bool> is_stuck = false;
std::atomic<bool> is_aborted = false;

std::size_t size_of(ncclDataType_t type) { return type == ncclFloat64 ? 8 : type == ncclFloat32 ? 4 : 1; }
MPI_Datatype mpi_type(ncclDataType_t type) { return type == ncclFloat64 ? MPI_DOUBLE : MPI_FLOAT; }

/// MPI gets copies, because only the simulator may touch device memory.
ncclResult_t transfer(cudaStream_t stream, const void* from, std::size_t sent, void* to, std::size_t received,
                      std::function<void(char* in, char* out)> work) {
  const std::lock_guard lock(simulator::mutex);
  if (is_aborted) simulator::fault("a communicator was used after it was aborted");
  const cudaError_t status = simulator::enqueue(stream, [=] {
    if (simulator::settings.network_is_down) {
      for (is_stuck = true; !is_aborted;) std::this_thread::yield();
      return;
    }
    std::vector<char> in(static_cast<const char*>(from), static_cast<const char*>(from) + sent);
    std::vector<char> out(received);
    work(in.data(), out.data());
    std::copy(out.begin(), out.end(), static_cast<char*>(to));
  });
  return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*status*/) { return "simulated"; }
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* status) {
  *status = is_stuck ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t /*comm*/) {
  is_aborted = true;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {{'i', 'd'}};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  if (std::strcmp(id.internal, "id") != 0) return ncclInvalidArgument;
  *comm = new ncclComm{MPI_COMM_NULL, rank, size};
  MPI_Comm_dup(MPI_COMM_WORLD, &(*comm)->ranks);
  return ncclSuccess;
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t /*sum*/,
                               ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = count * size_of(type);
  return transfer(stream, from, bytes * comm->size, to, bytes, [=](char* in, char* out) {
    MPI_Reduce_scatter_block(in, out, static_cast<int>(count), mpi_type(type), MPI_SUM, comm->ranks);
  });
}

ncclResult_t ncclReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t /*sum*/,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = count * size_of(type);
  return transfer(stream, from, bytes, to, comm->rank == root ? bytes : 0, [=](char* in, char* out) {
    MPI_Reduce(in, out, static_cast<int>(count), mpi_type(type), MPI_SUM, root, comm->ranks);
  });
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const std::size_t bytes = count * size_of(type);
  return transfer(stream, from, bytes, to, bytes * comm->size, [=](char* in, char* out) {
    MPI_Allgather(in, static_cast<int>(bytes), MPI_BYTE, out, static_cast<int>(bytes), MPI_BYTE, comm->ranks);
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = count * size_of(type);
  return transfer(stream, from, comm->rank == root ? bytes : 0, to, bytes, [=](char* in, char* out) {
    if (comm->rank == root) std::copy_n(in, bytes, out);
    MPI_Bcast(out, static_cast<int>(bytes), MPI_BYTE, root, comm->ranks);
  });
}
