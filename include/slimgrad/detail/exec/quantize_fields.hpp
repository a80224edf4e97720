#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/graph/stored_value.hpp"
#include "slimgrad/detail/storage/activity.hpp"

namespace slimgrad {

/// What `quantize` did, by field path.
struct QuantizeReport {
  std::vector<std::string> converted;
  std::vector<std::pair<std::string, std::string>> left;  ///< Each with the reason, such as "is trainable".
};

namespace detail {

inline void require_encodable(std::string_view who, Format format) {
  if (static_cast<int>(format) >= format_count)
    fail<ValueError>(who, ": there is no format ", static_cast<int>(format));
  if (info_of(format).can_encode) return;
  fail<ValueError>(who, ": ", info_of(format).name,
                   " can be read from a GGUF file but not made; use Q8_0, Q4_0, F16 or BF16");
}

/// Why a parameter's value must be dense and in its residence. It is empty if there is no reason.
inline std::string why_not_frozen(const ParameterImpl& parameter) {
  if (parameter.type == Type::Int64) return "holds integers";
  if (parameter.statistic) return "is a running statistic";
  return parameter.trainable ? "is trainable" : "";
}

inline std::string why_not_quantized(const ParameterImpl& parameter, Format format) {
  if (std::string why = why_not_frozen(parameter); !why.empty()) return why;
  if (parameter.shape().rank() < 2) return "is not a matrix";
  const FormatInfo info = info_of(format);
  if (parameter.shape()[-1] % info.block == 0) return {};
  return join({"has rows of ", parameter.shape()[-1], ", which are not whole blocks of ", info.block, ", so it stays ",
               name_of(parameter.type)});
}

/// Returns why it could not, or nothing.
template <OnDemand = OnDemand{}>
std::string quantize_parameter(ParameterImpl& parameter, Format format) {
  const Coding coding = Coding::of(parameter.type, format);
  if (std::string why = why_not_quantized(parameter, format); !why.empty()) return why;
  if (parameter.is_vacant()) return "is empty";
  if (const std::optional<Format> now = parameter.coding.format;
      now == format || (!now && !coding.format) || parameter.block() > 1) {
    return join({"is ", info_of(now.value_or(format)).name, " already"});
  }
  // Loading it again in this format would give the same value.
  const bool keeps_origin =
      parameter.origin_version == parameter.version && (parameter.is_lazy() || !parameter.coding.format);
  if (parameter.coding.format) parameter.materialize();
  if (parameter.is_pending()) {
    parameter.coding = coding;
    initialize_in_pieces(parameter);
  } else {
    try {
      parameter.set(stored_copy(parameter, coding.format, "quantize"), coding);
    } catch (const EncodingError& error) {
      return error.what();
    }
  }
  ++parameter.version;
  if (keeps_origin) parameter.origin_version = parameter.version;
  return {};
}

inline namespace engine {

template <OnDemand = OnDemand{}>
QuantizeReport quantize_fields(const Fields& fields, Format format) {
  require_encodable("quantize", format);
  const Stage stage(allocator<Cpu>(), "quantize");
  QuantizeReport report;
  for (const Field& field : distinct_fields(fields)) {
    try {
      std::string why = quantize_parameter(*field.parameter, format);
      if (why.empty()) {
        report.converted.push_back(field.name);
      } else {
        report.left.emplace_back(field.name, std::move(why));
      }
    } catch (Error& error) {
      if (!report.converted.empty())
        mark_partial(error, ". Earlier fields have been quantised, and the others are as they were");
      throw;
    }
  }
  trim_devices(fields);
  return report;
}
SLIMGRAD_ENTRY(quantize_fields<>);

}  // namespace engine
}  // namespace detail

}  // namespace slimgrad
