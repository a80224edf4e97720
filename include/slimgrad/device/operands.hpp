#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "slimgrad/core/random.hpp"
#include "slimgrad/core/view.hpp"

// The arguments of the device primitives, which are the same on every device.

namespace slimgrad::detail {

/// What `map` reads: memory, one constant, or uniform random numbers in [0, 1). It broadcasts.
template <Element T>
struct Source {
  enum class Kind : std::uint8_t { Constant, Memory, Noise };

  Kind kind = Kind::Constant;
  const T* data = nullptr;
  Layout layout;  // For noise, it gives each element's position in the key's sequence.
  T constant = 0;
  RandomKey key;

  Source() = default;
  Source(T value) : constant(value) {}

  template <class U>
    requires std::same_as<std::remove_const_t<U>, T>
  Source(const View<U>& view) : kind(Kind::Memory), data(view.data()), layout(view.layout()) {}

  Source(RandomKey noise, const Layout& positions) : kind(Kind::Noise), layout(positions), key(noise) {}
};

/// How results meet what a target holds. Where a target broadcasts, Store and Add sum the results that fall on one
/// element, and StoreMax takes the largest (or NaN).
enum class Write : std::uint8_t { Store, Add, StoreMax };

/// What a primitive writes. One without data is skipped.
template <Element T>
struct Target {
  View<T> view;
  Write write = Write::Store;

  Target() = default;
  Target(const View<T>& to, Write how = Write::Store) : view(to), write(how) {}

  explicit operator bool() const { return static_cast<bool>(view); }
};

/// Positions along one axis, for `gather` and `scatter_add`. The view broadcasts.
struct Ids {
  View<const std::int64_t> view;
  int axis = 0;
  std::optional<Index> ignored;  // Gathers 0 and scatters nothing, as does an id outside the table.
  Index first = 0;               // The id of the table's first position, when that is a slab of a larger one.
};

/// What a device wants of slabs. Widths follow from the first two and from shapes, and so do not vary with threads.
struct SlabLimits {
  Index bytes;          // Of a slab that stays in the cache.
  Index least_columns;  // Below this, products lose speed.
  int workers;          // How many slabs can run at once.
};

}  // namespace slimgrad::detail
