#pragma once

#include <concepts>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <slimgrad/slimgrad.hpp>
#include <stdexcept>
#include <type_traits>

// The build defines this if it has MPI or, under nvcc, MPI and NCCL.
#ifdef EXAMPLES_HAVE_RANKS
#include <slimgrad/mpi.hpp>
#ifdef SLIMGRAD_CUDA
#include <slimgrad/nccl.hpp>
#endif
#endif

namespace examples {

namespace sg = slimgrad;

/// By mpirun, or by a scheduler in its place.
inline bool started_as_a_rank() { return std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr; }

/// The processes of this job. One that is started by itself leaves MPI alone. Only the first prints.
template <sg::Device D>
class Ranks {
 public:
  int rank = 0;
  int size = 1;

  Ranks() {
    if (!started_as_a_rank()) return;
#ifdef EXAMPLES_HAVE_RANKS
    const auto& world = world_.emplace();
    rank = world.rank();
    size = world.size();
    if (rank > 0 && std::freopen("/dev/null", "w", stdout) == nullptr)
      throw std::runtime_error("cannot open /dev/null");
#else
    throw std::invalid_argument(
        "this program was built without MPI; install its headers (libopenmpi-dev), and NCCL for GPUs, and build again");
#endif
  }

  [[nodiscard]] double sum(double term) const {
#ifdef EXAMPLES_HAVE_RANKS
    if (world_) return world_->mean(term) * size;
#endif
    return term;
  }

  /// Calls `jointly` with the policy inside a DataParallel or, in a process by itself, `alone` with the policy.
  template <sg::UpdatePolicy Update, std::invocable<const Update&> Alone, std::copy_constructible Jointly>
  auto with(const Update& update, Alone alone, [[maybe_unused]] Jointly jointly) const {
#ifdef EXAMPLES_HAVE_RANKS
    if (world_) return jointly(sg::update::DataParallel{*world_, update});
#endif
    return alone(update);
  }

  template <sg::UpdatePolicy Update, std::invocable<const Update&> Use>
  auto with(const Update& update, Use use) const {
    return with(update, use, use);
  }

 private:
#if defined(EXAMPLES_HAVE_RANKS) && defined(SLIMGRAD_CUDA)
  std::optional<std::conditional_t<std::same_as<D, sg::Cuda>, sg::NcclCommunicator, sg::MpiCommunicator>> world_;
#elif defined(EXAMPLES_HAVE_RANKS)
  std::optional<sg::MpiCommunicator> world_;
#endif
};

}  // namespace examples
