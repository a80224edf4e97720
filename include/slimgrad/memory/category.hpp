#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace slimgrad {

/// What a buffer is for.
enum class Category : std::uint8_t {
  Parameter,
  Gradient,  ///< Of parameters.
  OptimizerState,
  Activation,      ///< Forward values, saved or not.
  Input,           ///< The user's data.
  Temporary,       ///< An op's scratch.
  AutogradDetail,  ///< Gradients of activations.
};

namespace detail {

inline constexpr int category_count = 7;

/// Byte counts in all and by category.
struct Usage {
  std::size_t total = 0;
  std::array<std::size_t, category_count> categories{};

  std::size_t& operator[](Category category) { return categories[static_cast<int>(category)]; }
  std::size_t operator[](Category category) const { return categories[static_cast<int>(category)]; }

  void raise_to(const Usage& other) {
    total = std::max(total, other.total);
    for (int i = 0; i < category_count; ++i) categories[i] = std::max(categories[i], other.categories[i]);
  }
};

}  // namespace detail
}  // namespace slimgrad
