#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "slimgrad/memory/device_info.hpp"
#include "slimgrad/schedule/store.hpp"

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
  bool cheap = false;             ///< Redoing it takes about as long as reading it back.
  bool needed = false;            ///< Whether backward reads it.
  bool streamed = false;          ///< It is inside a chain, which can redo it a slab at a time.
  bool exported = false;          ///< A value that another policy places is computed from it.
  std::span<const int> operands;  ///< Positions of earlier values. Parameters and data are always there, and left out.

  Place place = Place::Keep;  ///< The policy's answer. It matters only if the value is wanted after forward.
  int tier = 0;               ///< A value that is redone on the way to one of a lower tier is dropped again.
};

}  // namespace save

namespace detail {

struct Estimate {
  std::size_t peak_bytes;
  double cost;
};

/// Schedules the whole step with the places that the values have now.
class Estimator {
 public:
  virtual Estimate estimate() = 0;
  [[nodiscard]] virtual bool has_store() const = 0;
  [[nodiscard]] virtual const Usage& live() const = 0;

 protected:
  ~Estimator() = default;
};

/// Such a policy is asked twice: plainly with the others, and then again with an Estimator.
template <class Policy>
concept PlacesByEstimate = requires(const Policy& policy, std::span<save::Value> values, Estimator& estimator) {
  policy.place(values, estimator);
};

}  // namespace detail

/// Sets the `place` of each value, given in forward order. Any answer gives the same numbers.
template <class Policy>
concept SavePolicy = requires(const Policy& policy, std::span<save::Value> values) { policy.place(values); };

namespace detail {

/// A save policy without its type. All the ops that carry one tag are placed together.
struct SaveTag {
  std::shared_ptr<const void> policy;
  void (*place)(const void* policy, std::span<save::Value> values, Estimator* estimator) = nullptr;
  bool (*equal)(const void* policy, const void* other) = nullptr;
  std::unique_ptr<Store> (*open_store)(const void* policy) = nullptr;
  const DeviceInfo* device = nullptr;  // The only one that its store can serve.
  bool estimates = false;
  std::uint64_t serial = 0;

  [[nodiscard]] bool is_like(const SaveTag& other) const {
    return place == other.place && device == other.device && equal(policy.get(), other.policy.get());
  }
};

/// Refers to `policy` without owning it.
template <Device D, SavePolicy Policy>
SaveTag borrowed_tag(const Policy& policy) {
  SaveTag tag{.policy = {std::shared_ptr<const void>(), &policy},
              .device = &device_info<D>,
              .estimates = PlacesByEstimate<Policy>};
  tag.place = [](const void* self, std::span<save::Value> values, [[maybe_unused]] Estimator* estimator) {
    if constexpr (PlacesByEstimate<Policy>) {
      if (estimator != nullptr) return static_cast<const Policy*>(self)->place(values, *estimator);
    }
    static_cast<const Policy*>(self)->place(values);
  };
  tag.equal = []([[maybe_unused]] const void* a, [[maybe_unused]] const void* b) {
    // Only a policy's own operator counts: a base class's would overlook the rest of its settings.
    if constexpr (requires {
                    requires std::convertible_to<decltype(&Policy::operator==), bool (Policy::*)(const Policy&) const>;
                  }) {
      return *static_cast<const Policy*>(a) == *static_cast<const Policy*>(b);
    }
    return std::is_empty_v<Policy>;
  };
  if constexpr (requires { policy.open_store(D{}); }) {
    tag.open_store = [](const void* self) -> std::unique_ptr<Store> {
      return static_cast<const Policy*>(self)->open_store(D{});
    };
  }
  return tag;
}

inline std::atomic<std::uint64_t> save_tag_count{0};

/// Equal policies in a row share a tag, so that their regions are planned as one and use one store.
template <Device D, SavePolicy Policy>
std::shared_ptr<const SaveTag> owning_tag(Policy policy) {
  thread_local std::weak_ptr<const SaveTag> latest;
  if (auto tag = latest.lock(); tag && tag->equal(tag->policy.get(), &policy)) return tag;
  auto owned = std::make_shared<const Policy>(std::move(policy));
  auto tag = std::make_shared<SaveTag>(borrowed_tag<D>(*owned));
  tag->policy = std::move(owned);
  tag->serial = ++save_tag_count;
  latest = tag;
  return tag;
}

}  // namespace detail
}  // namespace slimgrad
