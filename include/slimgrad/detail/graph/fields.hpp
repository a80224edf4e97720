#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

/// One parameter of a module, under a name such as `blocks.0.up.weight`.
struct Field {
  std::string name;
  std::shared_ptr<ParameterImpl> parameter;
  std::shared_ptr<ParameterImpl>* place = nullptr;  // Where the module holds it, or null if it holds only a handle.
};

using Fields = std::vector<Field>;

/// A type-erased module.
struct ModuleView {
  Fields fields;  // In order, including running statistics. A tied parameter appears under each of its names.
  std::vector<std::pair<std::string, bool*>> modes;  // The `training` member of each module that has one.
};

inline namespace engine {

/// Each parameter once, under its first name.
template <OnDemand = OnDemand{}>
Fields distinct_fields(Fields fields) {
  std::unordered_set<const ParameterImpl*> seen;
  std::erase_if(fields, [&](const Field& field) { return !seen.insert(field.parameter.get()).second; });
  return fields;
}
SLIMGRAD_ENTRY(distinct_fields<>);

}  // namespace engine

/// Throws unless names, shapes and types match. With `converting`, floating-point types may differ.
template <OnDemand = OnDemand{}>
void check_same_fields(std::string_view who, const Fields& from, const Fields& to, bool converting) {
  for (std::size_t i = 0; i < std::max(from.size(), to.size()); ++i) {
    if (i >= from.size() || i >= to.size()) {
      fail<ShapeError>(who, ": only the ", i < from.size() ? "source" : "target", " has the field '",
                       (i < from.size() ? from : to)[i].name, "'; both must have the same fields");
    }
    const ParameterImpl& source = *from[i].parameter;
    const ParameterImpl& target = *to[i].parameter;
    const bool converts = converting && source.type != Type::Int64 && target.type != Type::Int64;
    if (from[i].name != to[i].name || source.shape() != target.shape() || (source.type != target.type && !converts)) {
      fail<ShapeError>(who, ": the source has '", from[i].name, "' as ", name_of(source.type), source.shape(),
                       " where the target has '", to[i].name, "' as ", name_of(target.type), target.shape(),
                       "; both must have the same fields");
    }
  }
}

}  // namespace slimgrad::detail
