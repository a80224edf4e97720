#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "slimgrad/detail/core/shape.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"
#include "slimgrad/detail/storage/category.hpp"

namespace slimgrad::detail {

/// Why a buffer exists. Every allocation has one, so a profile can account for every byte.
struct Purpose {
  Category category = Category::Temporary;
  std::string_view op;  // It must last as long as the program.
  Shape shape{};
  std::uint64_t parameter = 0;  // The `Node::sequence` of the parameter that it concerns, or 0.
};

/// Interns a name that is built at run time. The copy is never freed.
[[gnu::cold]] inline std::string_view intern(std::string name) {
  const std::lock_guard lock(process_mutex<"lock of interned names">());
  return *process_wide<"interned names", std::set<std::string>>().insert(std::move(name)).first;
}

}  // namespace slimgrad::detail
