#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "slimgrad/detail/core/shape.hpp"
#include "slimgrad/detail/storage/category.hpp"

namespace slimgrad::detail {

/// Why a buffer exists. Nothing is allocated without one, so no byte is ever unknown.
struct Purpose {
  Category category = Category::Temporary;
  std::string_view op;  // It must last as long as the program.
  Shape shape{};
  std::uint64_t parameter = 0;  // The sequence number of the one that it concerns, or 0.
};

/// A copy that is never freed, for a name that is put together at run time.
[[gnu::cold]] inline std::string_view lasting(std::string name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return *names->insert(std::move(name)).first;
}

}  // namespace slimgrad::detail
