#pragma once

#include <cstddef>
#include <vector>

#include "slimgrad/core/config.hpp"
#include "slimgrad/core/team.hpp"
#include "slimgrad/device/backend.hpp"

namespace slimgrad::detail {

/// A bucket's memory, with one lane for each rank. It must stay as it is until its transfer has finished.
struct Parcel {
  int number = 0;  // Parcels that travel at once have different ones.
  char* lanes = nullptr;
  char* sums = nullptr;  // Room for one lane, or on the host for one from each rank.
  std::size_t stride = 0;
  std::vector<int> bytes{};  // In use, of each lane.
  Type type = Type::Float;
};

/// All that differs between MPI and NCCL. Every rank starts the same transfers in the same order.
class Collectives {
 public:
  static constexpr int most_parcels = 4;

  Team& team;

  explicit Collectives(Team& members) : team(members) {}
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  /// Rank r's `sums` will start with the sum of everyone's lane r.
  virtual void start_reduce_scatter(const Parcel& parcel) = 0;

  /// Everyone's lane r will be rank r's.
  virtual void start_all_gather(const Parcel& parcel) = 0;

  /// Kernels that start after this see the parcel's transfer complete.
  virtual void finish(const Parcel& parcel) = 0;

  /// Lets transfers move on, if they need the host for that. It never waits.
  virtual void tend() {}

  /// It is ordered like a kernel.
  virtual void broadcast(void* data, std::size_t bytes, int root) = 0;
};

/// What the public communicators have in common. It is a handle, and cheap to copy.
template <Device D>
class Communicator {
 public:
  [[nodiscard]] int rank() const { return collectives_->team.rank; }
  [[nodiscard]] int size() const { return collectives_->team.size; }

  /// Of every rank's `value`, such as its loss. All must call it, and all get the same bits.
  [[nodiscard]] double mean(double value) const { return collectives_->team.sum(Team::Occasion::Mean, value) / size(); }

  friend Collectives& collectives_of(const Communicator& communicator) { return *communicator.collectives_; }

 protected:
  explicit Communicator(Collectives& collectives) : collectives_(&collectives) {}

 private:
  Collectives* collectives_;
};

}  // namespace slimgrad::detail
