#pragma once

#include <cstddef>
#include <vector>

#include "slimgrad/detail/backend/backend.hpp"
#include "slimgrad/detail/core/access.hpp"
#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/distributed/process_group.hpp"

namespace slimgrad::detail {

/// A bucket's memory, with one chunk for each rank. It must stay as it is until its transfer has finished.
struct BucketView {
  int number = 0;  // Buckets that are in flight together have different numbers.
  char* chunks = nullptr;
  char* sums = nullptr;  // Room for one chunk, or on the host for one from each rank.
  std::size_t stride = 0;
  std::vector<int> bytes{};  // The bytes in use in each chunk.
  Type type = Type::Float;
};

/// All that differs between MPI and NCCL. Every rank starts the same collectives in the same order.
class Collectives {
 public:
  static constexpr int most_buckets = 4;

  ProcessGroup& group;

  explicit Collectives(ProcessGroup& members) : group(members) {}
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  /// When it finishes, rank r's `sums` starts with the sum of every rank's chunk r.
  virtual void start_reduce_scatter(const BucketView& view) = 0;

  /// When it finishes, every rank's chunk r is a copy of rank r's.
  virtual void start_all_gather(const BucketView& view) = 0;

  /// Kernels that start after this see the bucket's transfer complete.
  virtual void finish(const BucketView& view) = 0;

  /// Lets transfers make progress, if they need the host for that. It never waits.
  virtual void poll() {}

  /// The broadcast is ordered with the device's kernels, as if it were one.
  virtual void broadcast(void* data, std::size_t bytes, int root) = 0;
};

/// What the public communicators have in common. It is a handle, and cheap to copy.
template <Device D>
class Communicator {
 public:
  [[nodiscard]] int rank() const { return inner_->group.rank; }
  [[nodiscard]] int size() const { return inner_->group.size; }

  /// The mean of every rank's `value`, such as its loss. All ranks must call it, and all get the same bits.
  [[nodiscard]] double mean(double value) const {
    return inner_->group.sum(ProcessGroup::MessageKind::Mean, value) / size();
  }

 protected:
  explicit Communicator(Collectives& collectives) : inner_(&collectives) {}

 private:
  friend Access;

  Collectives* inner_;
};

}  // namespace slimgrad::detail
