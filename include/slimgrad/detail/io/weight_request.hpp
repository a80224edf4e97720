#pragma once

#include <optional>
#include <string>

#include "slimgrad/detail/exec/quantize_fields.hpp"
#include "slimgrad/detail/io/base_weights.hpp"
#include "slimgrad/detail/io/entry.hpp"

namespace slimgrad::detail::io {

struct WeightStorage {
  Coding coding{};
  bool is_lazy = false;
  std::string why_not{};  // Why it cannot be lazy, or have the format that is wanted.
};

/// Where one weight of a load is to come from, and how it is to be stored.
struct WeightRequest {
  const Entry* entry;
  bool transposed;
  bool lazy;
  std::optional<Format> format;
  bool converts_blocks = false;
  std::optional<CopySource> values = std::nullopt;  // If set, they take the place of the entry's.

  /// Turns the request for a checkpoint's reference into one for its base. Returns false if the parameter has that
  /// weight already, as the saved model had it.
  bool follow(const BaseReference& base, const ParameterImpl& parameter, BaseFiles& bases) {
    const Entry& reference = *entry;
    const Entry* const own = bases.own_copy(parameter, base);
    const bool is_alike = parameter.type == base.type && !transposed && !format;
    if (own != nullptr && is_alike && !lazy && BaseFiles::quantized(parameter, *own) == base.quantized) return false;
    entry = own != nullptr ? own : &bases.resolve(reference, base);
    const CopySource saved = BaseFiles::values_of(reference, base, *entry);
    if (!is_alike || (base.quantized && !why_not_frozen(parameter).empty())) {
      values = saved;
      lazy = false;
      if (!format) format = base.quantized;
    } else {
      *this = {entry, base.transposed, !base.quantized && (base.lazy || lazy), base.quantized,
               base.quantized.has_value()};
    }
    return true;
  }

  [[nodiscard]] WeightStorage storage_for(const ParameterImpl& parameter) const {
    if (std::string why = why_not_frozen(parameter); !why.empty()) return {.why_not = why};
    const Encoding& stored = *entry->source().encoding;
    if (lazy && stored.format && (stored.block() == 1 || !transposed))
      return {Coding::of(parameter.type, stored.format, transposed), true};
    if (lazy) return {.why_not = join({"is stored as ", entry->format, stored.format ? " and transposed" : ""})};
    if (!transposed && !values && !converts_blocks && (stored.block() > 1 || entry->keeps_format)) {
      return {Coding::of(parameter.type, stored.format), false,
              format == stored.format ? "" : join({"is ", entry->format, " already"})};
    }
    const std::string why = format ? why_not_quantized(parameter, *format) : "";
    return {Coding::of(parameter.type, why.empty() ? format : std::nullopt), false, why};
  }
};

}  // namespace slimgrad::detail::io
