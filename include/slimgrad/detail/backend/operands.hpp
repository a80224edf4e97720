#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "slimgrad/detail/core/random.hpp"
#include "slimgrad/detail/core/view.hpp"

// The arguments of the device primitives, which are the same on every device.

namespace slimgrad::detail {

inline constexpr int max_map_operands = 20;

/// Only a kernel that says so may be given noise, which spares the others the code for it.
template <class Kernel>
concept TakesNoise = Kernel::takes_noise;

/// What `map` reads: memory, one constant, or uniform random numbers in [0, 1). It broadcasts.
template <Arithmetic T>
struct Source {
  enum class Kind : std::uint8_t { Constant, Memory, Noise };

  Kind kind = Kind::Constant;
  Address<const T> data;
  Layout layout;  // For noise, it gives each element's position in the key's sequence.
  T constant = 0;
  RandomKey key;

  Source() = default;
  Source(T value) : constant(value) {}

  template <class U, std::convertible_to<Address<const T>> Pointer>
  Source(const View<U, Pointer>& view) : kind(Kind::Memory), data(view.data()), layout(view.layout()) {}

  Source(RandomKey noise, const Layout& positions) : kind(Kind::Noise), layout(positions), key(noise) {}
};

/// How results are combined with what a target holds. Where a target broadcasts, Assign and Add sum the results that
/// fall on one element, and AssignMax takes the maximum (or NaN).
enum class Write : std::uint8_t { Assign, Add, AssignMax };

/// The identity of a maximum.
template <Element T>
inline constexpr T below_all = Real<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();

/// What a primitive writes. A Target without data is skipped.
template <Arithmetic T>
struct Target {
  Region<T> view;
  Write write = Write::Assign;
  StochasticRounding rounding;  // For a low-precision type, and only in a `map` that does not reduce to it.

  Target() = default;

  template <class U, std::convertible_to<Address<T>> Pointer>
  Target(const View<U, Pointer>& to, Write how = Write::Assign, StochasticRounding noise = {})
      : view(to), write(how), rounding(noise) {}

  explicit operator bool() const { return static_cast<bool>(view); }
};

/// Positions along one axis, for `gather` and `scatter_add`. The view broadcasts.
struct Ids {
  View<const std::int64_t> view;
  int axis = 0;
  std::optional<Index> ignored;  // Gathers 0 and scatters nothing, as does an id outside the table.
  Index first = 0;               // The id of the table's first position, when that is a slab of a larger one.
};

/// The ids that a table of `count` positions holds.
struct IdRange {
  Index first;
  Index count;
  bool ignores;
  Index ignored;

  IdRange(const Ids& ids, Index positions)
      : first(ids.first), count(positions), ignores(ids.ignored.has_value()), ignored(ids.ignored.value_or(0)) {}

  /// The id's position in the table, or -1 if it is ignored or outside.
  SLIMGRAD_FN Index position(Index id) const {
    return (ignores && id == ignored) || id < first || id - first >= count ? -1 : id - first;
  }

  SLIMGRAD_FN bool rejects(Index id) const { return position(id) < 0 && !(ignores && id == ignored); }
};

struct BadId {
  bool found = false;
  Index id = 0;
};

/// A device's limits on slabs. Slab widths depend on shapes and on these, but not on `workers`, so the number of
/// threads does not change them.
struct SlabLimits {
  Index bytes;          // The size of a slab that stays in the cache.
  Index least_columns;  // Below this, matmuls lose speed.
  Index most_bytes;     // Overrides least_columns, or a very tall slab would be as large as what it is meant to save.
  Index alignment;      // Of a slab's first byte.
  int workers;          // How many slabs can run at once.
};

}  // namespace slimgrad::detail
