#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string_view>
#include <typeinfo>

#include "slimgrad/detail/storage/device_info.hpp"
#include "slimgrad/detail/storage/offload_store.hpp"

namespace slimgrad {
namespace save {

/// Where a value waits between forward and backward. Store is Keep for a policy that has no store.
enum class Place : std::uint8_t { Keep, Recompute, Store };

/// One op's result, as a save policy sees it.
struct Value {
  /// Stands in `operands` for a value that another policy places, unless backward reads that one anyway.
  static constexpr int foreign = -1;

  std::string_view op;
  std::size_t bytes = 0;
  double cost = 0;                ///< Of computing it from its operands, in multiply-adds.
  bool cheap = false;             ///< Recomputing it takes about as long as reading it back.
  bool needed = false;            ///< Whether backward reads it.
  bool streamed = false;          ///< It is inside a chain, which can recompute it a slab at a time.
  bool exported = false;          ///< A value that another policy places is computed from it.
  std::span<const int> operands;  ///< Positions of earlier values. Parameters and data are always there, and left out.

  Place place = Place::Keep;  ///< The policy's answer. It matters only if the value is wanted after forward.
  int tier = 0;               ///< A value that is recomputed only to reach one of a lower tier is freed again.
};

}  // namespace save

namespace detail {

/// A value of this tier is freed again whenever it was recomputed only to reach another.
inline constexpr int transient_tier = std::numeric_limits<int>::max();

struct Estimate {
  std::size_t peak_bytes;
  double cost;
  std::size_t stored_bytes;  // What goes to stores.
};

/// Schedules the whole step with the places that the values have now.
class Estimator {
 public:
  virtual Estimate estimate() = 0;
  /// Equal for two steps if every placement gives them the same growth and cost.
  [[nodiscard]] virtual std::uint64_t fingerprint() const = 0;
  /// Whether the values are those of a `saving`, and not the step's own.
  [[nodiscard]] virtual bool is_region() const = 0;
  [[nodiscard]] virtual bool has_store() const = 0;
  [[nodiscard]] virtual const Usage& live() const = 0;
  /// Of the weights and data that the step reads, as far as they are in memory.
  [[nodiscard]] virtual std::size_t resident_bytes() const = 0;

 protected:
  ~Estimator() = default;
};

/// libc++ compares types by address, which differs between binaries. A name is enough for our own types, but two of a
/// user's may share one.
inline bool is_same_type(const std::type_info& a, const std::type_info& b) {
  const std::string_view name = a.name();
  return a == b || (name.starts_with("N8slimgrad4save") && name == b.name());
}

/// A type-erased save policy. All the ops that carry one tag are placed together.
struct SaveTag {
  std::shared_ptr<const void> policy;
  void (*place)(const void* policy, std::span<save::Value> values, Estimator* estimator) = nullptr;
  bool (*equal)(const void* policy, const void* other) = nullptr;
  std::unique_ptr<OffloadStore> (*open_store)(const void* policy) = nullptr;
  const DeviceInfo* device = nullptr;    // The only device that its store can serve.
  const std::type_info* type = nullptr;  // Null without RTTI.
  /// Of moving a byte to the store or back, in multiply-adds of float. A disk is about this far from a CPU.
  static constexpr double usual_cost_per_byte = 250;
  double cost_per_byte = usual_cost_per_byte;
  bool estimates = false;
  bool at_most_keep = false;  // Its step must never hold more than under Keep.
  std::uint64_t serial = 0;

  [[nodiscard]] bool is_like(const SaveTag& other) const {
    // Two binaries have their own copies of one policy's functions.
    const bool same_type =
        place == other.place || (type != nullptr && other.type != nullptr && is_same_type(*type, *other.type));
    return same_type && *device == *other.device && equal(policy.get(), other.policy.get());
  }
};

}  // namespace detail
}  // namespace slimgrad
