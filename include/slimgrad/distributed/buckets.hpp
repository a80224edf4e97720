#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "slimgrad/device/algorithms.hpp"
#include "slimgrad/distributed/bands.hpp"
#include "slimgrad/distributed/collectives.hpp"
#include "slimgrad/memory/buffer.hpp"

namespace slimgrad::detail {

/// An array that is averaged over the ranks.
struct Shipment {
  int id = 0;
  Type type = Type::Float;
  Share share{};           // Which rank takes the mean of each element.
  void* result = nullptr;  // What each rank then writes to its elements of this, all the others get too.
  bool in_one_piece = false;
};

class Recipient {
 public:
  /// `means` are dense, and of the shipment's type.
  virtual void receive(const Shipment& shipment, const Piece& piece, void* means) = 0;

 protected:
  ~Recipient() = default;
};

struct ScaledSum {
  double factor;

  template <Lane V>
  SLIMGRAD_FN V operator()(V a, V b) const {
    return (a + b) * V(factor);
  }
};

/// A ring of buckets. While one fills, two are being reduced and one gathered. Ranks that send the same parts in the
/// same order start the same transfers, whatever their timing.
template <Device D>
class Buckets {
 public:
  /// The ring takes an eighth of the bytes that a step averages, within bounds.
  static std::size_t lane_bytes_for(std::size_t step_bytes, int ranks) {
    const std::size_t ring = std::min(step_bytes / 8, std::size_t{on_host ? 16 : 128} << 20);
    return std::max<std::size_t>(ring / bytes_for(least_lane, ranks), 1) * least_lane;
  }

  static std::size_t bytes_for(std::size_t lane_bytes, int ranks) {
    return depth * (ranks + (on_host ? ranks : 1)) * lane_bytes;
  }

  Buckets(Collectives& collectives, std::size_t lane_bytes, Recipient& recipient)
      : collectives_(collectives), recipient_(recipient), lane_bytes_(lane_bytes) {
    const std::size_t bytes = bytes_for(lane_bytes, ranks_) / depth;
    for (int i = 0; i < depth; ++i) {
      ring_[i].memory = {allocator<D>(), bytes, {Category::Temporary, "bucket", Shape(bytes)}};
      char* start = ring_[i].memory.byte(0);
      ring_[i].parcel = {i, start, start + ranks_ * lane_bytes, lane_bytes, std::vector<int>(ranks_)};
    }
  }

  /// Copies in this rank's term for the elements at `place`: the sum of `a` and `b`, which are dense or null.
  void send(const Shipment& shipment, const Layout& place, void* a, void* b = nullptr) {
    // How a part is cut does not depend on what came before it, so neither do the sums of squares of its pieces.
    const Index most = lane_bytes_ / (shipment.in_one_piece ? 1 : 4) / size_of(computed(shipment.type));
    for_each_band(place, shipment.share, most, [&](const Band& band) {
      if (!fits(shipment, band)) ship();
      pack(bucket(filling_), shipment, band, a, b);
    });
  }

  /// Returns when all that was sent has been received and gathered.
  void drain() {
    if (!bucket(filling_).items.empty()) ship();
    while (reducing_ < filling_) settle(bucket(reducing_++));
    while (gathering_ < reducing_) land(bucket(gathering_++));
  }

 private:
  static constexpr bool on_host = std::same_as<D, Cpu>;
  static constexpr int depth = Collectives::most_parcels;
  static constexpr std::size_t least_lane = 8 << 10;  // A quarter of it holds whole blocks of any rule's state.

  struct Item {
    Shipment shipment;
    Band band;

    /// It keeps floats aligned.
    [[nodiscard]] int result_bytes(const Piece& piece) const {
      return shipment.result != nullptr ? static_cast<int>(round_up(piece.shape.elements() * size_of(shipment.type), 4))
                                        : 0;
    }

    template <Arithmetic T>
    [[nodiscard]] Region<T> in_result(const Piece& piece) const {
      return {{shipment.result, shipment.type}, piece.in_parameter};
    }

    template <Arithmetic T>
    [[nodiscard]] Region<T> dense(void* data, const Piece& piece) const {
      return {{data, shipment.type}, piece.shape};
    }
  };

  struct Bucket {
    Buffer memory;
    Parcel parcel;
    std::vector<Item> items;
    bool gathers = false;
  };

  Bucket& bucket(std::int64_t number) { return ring_[number % depth]; }

  bool fits(const Shipment& shipment, const Band& band) {
    const Bucket& open = bucket(filling_);
    if (!open.items.empty() && open.parcel.type != computed(shipment.type)) return false;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Index bytes = Piece(band, shipment.share, rank).shape.elements() * size_of(computed(shipment.type));
      if (open.parcel.bytes[rank] + bytes > static_cast<Index>(lane_bytes_)) return false;
    }
    return true;
  }

  void pack(Bucket& open, const Shipment& shipment, const Band& band, void* a, void* b) {
    Parcel& parcel = open.parcel;
    parcel.type = computed(shipment.type);
    open.items.push_back({shipment, band});
    with_computed(shipment.type, [&]<Real T>(T) {
      for (int rank = 0; rank < ranks_; ++rank) {
        const Piece piece(band, shipment.share, rank);
        if (piece.shape.elements() == 0) continue;
        const auto term = [&](void* data) {
          return data ? Source<T>(Region<T>({data, shipment.type}, piece.in_gradient)) : Source<T>();
        };
        const Region<T> packed({lane(open, rank) + parcel.bytes[rank], parcel.type}, piece.shape);
        map<T, D>(ScaledSum{1.0 / ranks_}, piece.shape, {term(a), term(b)}, {packed});
        parcel.bytes[rank] += static_cast<int>(piece.shape.elements() * sizeof(T));
      }
    });
  }

  void ship() {
    collectives_.start_reduce_scatter(bucket(filling_++).parcel);
    if (filling_ - reducing_ > depth - 2) settle(bucket(reducing_++));
    if (filling_ - gathering_ > depth - 1) land(bucket(gathering_++));
  }

  /// Hands over this rank's means. The lanes are free by then, and take the results.
  void settle(Bucket& reduced) {
    Parcel& parcel = reduced.parcel;
    collectives_.finish(parcel);
    std::fill(parcel.bytes.begin(), parcel.bytes.end(), 0);
    char* means = parcel.sums;
    for (const Item& item : reduced.items) {
      const Piece own(item.band, item.shipment.share, rank_);
      if (own.shape.elements() > 0) deliver(item, own, means, lane(reduced, rank_) + parcel.bytes[rank_]);
      means += own.shape.elements() * size_of(parcel.type);
      for (int rank = 0; rank < ranks_; ++rank)
        parcel.bytes[rank] += item.result_bytes(Piece(item.band, item.shipment.share, rank));
    }
    reduced.gathers = *std::max_element(parcel.bytes.begin(), parcel.bytes.end()) > 0;
    if (reduced.gathers) collectives_.start_all_gather(parcel);
  }

  void deliver(const Item& item, const Piece& piece, void* means, void* outgoing) {
    with_computed(item.shipment.type, [&]<Real T>(T) {
      const Region<T> packed = item.template dense<T>(outgoing, piece);
      const bool narrows = is_narrow(item.shipment.type);
      if (narrows) copy<T, D>(piece.shape, Region<T>(static_cast<T*>(means), piece.shape), packed);
      recipient_.receive(item.shipment, piece, narrows ? outgoing : means);
      if (item.shipment.result != nullptr) copy<T, D>(piece.shape, item.template in_result<T>(piece), packed);
    });
  }

  void land(Bucket& gathered) {
    if (gathered.gathers) collectives_.finish(gathered.parcel);
    for (int rank = 0; rank < ranks_; ++rank) {
      char* arrived = lane(gathered, rank);
      for (const Item& item : gathered.items) {
        const Piece piece(item.band, item.shipment.share, rank);
        if (rank == rank_ || item.result_bytes(piece) == 0) continue;
        with_computed(item.shipment.type, [&]<Real T>(T) {
          copy<T, D>(piece.shape, item.template dense<T>(arrived, piece), item.template in_result<T>(piece));
        });
        arrived += item.result_bytes(piece);
      }
      gathered.parcel.bytes[rank] = 0;
    }
    gathered.items.clear();
  }

  char* lane(const Bucket& of, int rank) const { return of.parcel.lanes + rank * lane_bytes_; }

  Collectives& collectives_;
  Recipient& recipient_;
  int rank_ = collectives_.team.rank;
  int ranks_ = collectives_.team.size;
  std::size_t lane_bytes_;

  std::array<Bucket, depth> ring_;
  // The numbers of the bucket that is filling, and of the oldest at each later stage.
  std::int64_t filling_ = 0;
  std::int64_t reducing_ = 0;
  std::int64_t gathering_ = 0;
};

}  // namespace slimgrad::detail
