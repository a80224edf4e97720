#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/distributed/collectives.hpp"
#include "slimgrad/detail/distributed/shard_ranges.hpp"

namespace slimgrad::detail {

/// An array that is averaged over the ranks.
struct ReducedArray {
  int id = 0;
  Type type = Type::Float;
  ShardSpec shard{};       // Which rank receives the mean of each element.
  void* result = nullptr;  // If set, each rank's shard of this array is all-gathered afterwards.
  bool in_one_piece = false;
};

class MeanReceiver {
 public:
  /// `means` are dense, and of the array's type.
  virtual void receive(const ReducedArray& array, const ShardPart& piece, void* means) = 0;

 protected:
  ~MeanReceiver() = default;
};

struct ScaledSum {
  double factor;

  template <Lane V>
  SLIMGRAD_FN V operator()(V a, V b) const {
    return (a + b) * V(factor);
  }
};

/// A ring of gradient buckets, as in PyTorch's DDP. While one fills, two are being reduce-scattered and one
/// all-gathered. Ranks that send the same parts in the same order start the same collectives, whatever their timing.
template <Device D>
class Buckets {
 public:
  /// The size of one rank's chunk, such that the ring takes an eighth of the bytes that a step averages, within bounds.
  static std::size_t chunk_bytes_for(std::size_t step_bytes, int ranks) {
    const std::size_t ring = std::min(step_bytes / 8, std::size_t{on_host ? 16 : 128} << 20);
    return std::max<std::size_t>(ring / bytes_for(least_chunk, ranks), 1) * least_chunk;
  }

  static std::size_t bytes_for(std::size_t chunk_bytes, int ranks) {
    return depth * (ranks + (on_host ? ranks : 1)) * chunk_bytes;
  }

  Buckets(Collectives& collectives, std::size_t chunk_bytes, MeanReceiver& receiver)
      : collectives_(collectives), receiver_(receiver), chunk_bytes_(chunk_bytes) {
    const std::size_t bytes = bytes_for(chunk_bytes, ranks_) / depth;
    for (int i = 0; i < depth; ++i) {
      ring_[i].memory = {allocator<D>(), bytes, {Category::Temporary, "bucket", Shape(bytes)}};
      char* start = ring_[i].memory.byte(0);
      ring_[i].view = {i, start, start + ranks_ * chunk_bytes, chunk_bytes, std::vector<int>(ranks_)};
    }
  }

  /// Copies in this rank's contribution for the elements at `place`: the sum of `a` and `b`, which are dense or null.
  /// They have the array's type unless they are `upcast`.
  void send(const ReducedArray& array, const Layout& place, void* a, void* b = nullptr, bool upcast = false) {
    // How a part is cut does not depend on what came before it, so neither do the sums of squares of its pieces.
    const Index most = chunk_bytes_ / (array.in_one_piece ? 1 : 4) / size_of(computed(array.type));
    for_each_shard_range(place, array.shard, most, [&](const ShardRange& range) {
      if (!fits(array, range)) launch();
      pack(bucket(filling_), array, range, upcast ? computed(array.type) : array.type, a, b);
    });
  }

  /// Returns when all that was sent has been received and gathered.
  void drain() {
    if (!bucket(filling_).items.empty()) launch();
    while (reducing_ < filling_) finish_reduction(bucket(reducing_++));
    while (gathering_ < reducing_) unpack(bucket(gathering_++));
  }

 private:
  static constexpr bool on_host = std::same_as<D, Cpu>;
  static constexpr int depth = Collectives::most_buckets;
  static constexpr std::size_t least_chunk = 8 << 10;  // A quarter of it holds whole blocks of any rule's state.

  struct Item {
    ReducedArray array;
    ShardRange range;

    /// The bytes of a part in the all-gather, padded to keep floats aligned.
    [[nodiscard]] int result_bytes(const ShardPart& piece) const {
      return array.result != nullptr ? static_cast<int>(round_up(piece.shape.elements() * size_of(array.type), 4)) : 0;
    }

    template <Arithmetic T>
    [[nodiscard]] Region<T> in_result(const ShardPart& piece) const {
      return {{array.result, array.type}, piece.in_parameter};
    }

    template <Arithmetic T>
    [[nodiscard]] Region<T> dense(void* data, const ShardPart& piece) const {
      return {{data, array.type}, piece.shape};
    }
  };

  struct Bucket {
    Buffer memory;
    BucketView view;
    std::vector<Item> items;
    bool gathers = false;
  };

  Bucket& bucket(std::int64_t number) { return ring_[number % depth]; }

  bool fits(const ReducedArray& array, const ShardRange& range) {
    const Bucket& open = bucket(filling_);
    if (!open.items.empty() && open.view.type != computed(array.type)) return false;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Index bytes = ShardPart(range, array.shard, rank).shape.elements() * size_of(computed(array.type));
      if (open.view.bytes[rank] + bytes > static_cast<Index>(chunk_bytes_)) return false;
    }
    return true;
  }

  void pack(Bucket& open, const ReducedArray& array, const ShardRange& range, Type type, void* a, void* b) {
    BucketView& view = open.view;
    view.type = computed(array.type);
    open.items.push_back({array, range});
    with_computed(array.type, [&]<Real T>(T) {
      for (int rank = 0; rank < ranks_; ++rank) {
        const ShardPart piece(range, array.shard, rank);
        if (piece.shape.elements() == 0) continue;
        const auto term = [&](void* data) {
          return data ? Source<T>(Region<T>({data, type}, piece.in_gradient)) : Source<T>();
        };
        const Region<T> packed({chunk(open, rank) + view.bytes[rank], view.type}, piece.shape);
        map<T, D>(ScaledSum{1.0 / ranks_}, piece.shape, {term(a), term(b)}, {packed});
        view.bytes[rank] += static_cast<int>(piece.shape.elements() * sizeof(T));
      }
    });
  }

  void launch() {
    collectives_.start_reduce_scatter(bucket(filling_++).view);
    if (filling_ - reducing_ > depth - 2) finish_reduction(bucket(reducing_++));
    if (filling_ - gathering_ > depth - 1) unpack(bucket(gathering_++));
  }

  /// Waits for the reduce-scatter, and delivers this rank's means. The chunks are then free, and are reused to
  /// all-gather the results.
  void finish_reduction(Bucket& reduced) {
    BucketView& view = reduced.view;
    collectives_.finish(view);
    std::fill(view.bytes.begin(), view.bytes.end(), 0);
    char* means = view.sums;
    for (const Item& item : reduced.items) {
      const ShardPart own(item.range, item.array.shard, rank_);
      if (own.shape.elements() > 0) deliver(item, own, means, chunk(reduced, rank_) + view.bytes[rank_]);
      means += own.shape.elements() * size_of(view.type);
      for (int rank = 0; rank < ranks_; ++rank)
        view.bytes[rank] += item.result_bytes(ShardPart(item.range, item.array.shard, rank));
    }
    reduced.gathers = *std::max_element(view.bytes.begin(), view.bytes.end()) > 0;
    if (reduced.gathers) collectives_.start_all_gather(view);
  }

  void deliver(const Item& item, const ShardPart& piece, void* means, void* outgoing) {
    with_computed(item.array.type, [&]<Real T>(T) {
      const Region<T> packed = item.template dense<T>(outgoing, piece);
      const bool rounds = is_low_precision(item.array.type);
      if (rounds) copy<T, D>(piece.shape, Region<T>(static_cast<T*>(means), piece.shape), packed);
      receiver_.receive(item.array, piece, rounds ? outgoing : means);
      if (item.array.result != nullptr) copy<T, D>(piece.shape, item.template in_result<T>(piece), packed);
    });
  }

  void unpack(Bucket& gathered) {
    if (gathered.gathers) collectives_.finish(gathered.view);
    for (int rank = 0; rank < ranks_; ++rank) {
      char* arrived = chunk(gathered, rank);
      for (const Item& item : gathered.items) {
        const ShardPart piece(item.range, item.array.shard, rank);
        if (rank == rank_ || item.result_bytes(piece) == 0) continue;
        with_computed(item.array.type, [&]<Real T>(T) {
          copy<T, D>(piece.shape, item.template dense<T>(arrived, piece), item.template in_result<T>(piece));
        });
        arrived += item.result_bytes(piece);
      }
      gathered.view.bytes[rank] = 0;
    }
    gathered.items.clear();
  }

  char* chunk(const Bucket& of, int rank) const { return of.view.chunks + rank * chunk_bytes_; }

  Collectives& collectives_;
  MeanReceiver& receiver_;
  int rank_ = collectives_.group.rank;
  int ranks_ = collectives_.group.size;
  std::size_t chunk_bytes_;

  std::array<Bucket, depth> ring_;
  // The numbers of the bucket that is filling, and of the oldest at each later stage.
  std::int64_t filling_ = 0;
  std::int64_t reducing_ = 0;
  std::int64_t gathering_ = 0;
};

}  // namespace slimgrad::detail
