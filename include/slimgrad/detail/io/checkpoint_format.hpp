#pragma once

// docs/saving-and-loading.md describes the format. Every version that has been released must stay readable.

#include <cstdint>
#include <string>

#include "slimgrad/detail/io/names.hpp"

namespace slimgrad::detail::io {

/// Version 2 added `base_key`, `blocks_key` and `rows_name`. A checkpoint that has none of them is written as
/// version 1.
inline constexpr std::uint64_t checkpoint_version = 2;
inline constexpr const char* checkpoint_key = "slimgrad/checkpoint";
inline constexpr const char* base_key = "slimgrad/base";
inline constexpr const char* blocks_key = "slimgrad/blocks";

inline std::string gradient_name(const std::string& field) { return join({reserved, "gradient/", field}); }
inline std::string rows_name(const std::string& field) { return join({reserved, "rows/", field}); }
inline std::string state_name(const std::string& field, const std::string& buffer) {
  return join({reserved, "state/", field, "/", buffer});
}

}  // namespace slimgrad::detail::io
