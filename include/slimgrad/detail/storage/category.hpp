#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string_view>
#include <utility>

#include "slimgrad/detail/core/errors.hpp"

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

constexpr std::string_view name_of(Category category) {
  constexpr std::string_view names[] = {"parameter", "gradient",  "optimizer state", "activation",
                                        "input",     "temporary", "autograd detail"};
  return names[static_cast<int>(category)];
}

/// Byte counts in total and by category.
struct Usage {
  std::size_t total = 0;
  std::array<std::size_t, category_count> categories{};

  std::size_t& operator[](Category category) { return categories[static_cast<int>(category)]; }
  std::size_t operator[](Category category) const { return categories[static_cast<int>(category)]; }

  void add(Category category, std::size_t bytes) {
    total += bytes;
    (*this)[category] += bytes;
  }

  void remove(Category category, std::size_t bytes) {
    total -= bytes;
    (*this)[category] -= bytes;
  }

  /// Prints the last sentence of an OutOfMemory's message.
  friend std::ostream& operator<<(std::ostream& out, const Usage& live) {
    out << "Held now: " << Bytes{live.total};
    const char* separator = ", of which ";
    for (int i = 0; i < category_count; ++i) {
      if (live.categories[i] == 0) continue;
      out << std::exchange(separator, ", ") << name_of(static_cast<Category>(i)) << ' ' << Bytes{live.categories[i]};
    }
    return out;
  }

  void raise_to(const Usage& other) {
    total = std::max(total, other.total);
    for (int i = 0; i < category_count; ++i) categories[i] = std::max(categories[i], other.categories[i]);
  }
};

}  // namespace detail
}  // namespace slimgrad
