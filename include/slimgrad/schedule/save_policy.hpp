#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace slimgrad {
namespace save {

/// Where a value waits between forward and backward.
enum class Place : std::uint8_t { Keep, Recompute };

/// One op's result, as a save policy sees it.
struct Value {
  /// Stands in `operands` for a computed value that another policy places.
  static constexpr int foreign = -1;

  std::string_view op;
  std::size_t bytes = 0;
  double cost = 0;                ///< Of computing it from its operands, in multiply-adds.
  bool cheap = false;             ///< Redoing it takes about as long as reading it back.
  bool needed = false;            ///< Whether backward reads it.
  std::span<const int> operands;  ///< Positions of earlier values. Parameters and data are always there, and left out.

  Place place = Place::Keep;  ///< The policy's answer. It matters only if the value is wanted after forward.
};

}  // namespace save

/// Sets the `place` of each value, given in forward order. Any answer gives the same numbers.
template <class Policy>
concept SavePolicy = requires(const Policy& policy, std::span<save::Value> values) { policy.place(values); };

namespace detail {

/// A save policy without its type. All the ops that carry one tag are placed together.
struct SaveTag {
  std::shared_ptr<const void> policy;
  void (*place)(const void* policy, std::span<save::Value> values);
};

/// Refers to `policy` without owning it.
template <SavePolicy Policy>
SaveTag borrowed_tag(const Policy& policy) {
  return {std::shared_ptr<const void>(std::shared_ptr<const void>(), &policy),
          [](const void* self, std::span<save::Value> values) { static_cast<const Policy*>(self)->place(values); }};
}

template <SavePolicy Policy>
std::shared_ptr<const SaveTag> owning_tag(Policy policy) {
  const auto make = [&] {
    auto owned = std::make_shared<const Policy>(std::move(policy));
    return std::make_shared<const SaveTag>(SaveTag{owned, borrowed_tag(*owned).place});
  };
  if constexpr (std::is_empty_v<Policy>) {
    // Policies without settings are all alike, so their regions can be planned as one.
    static const std::shared_ptr<const SaveTag> shared = make();
    return shared;
  } else {
    return make();
  }
}

}  // namespace detail
}  // namespace slimgrad
