#pragma once

#include <cmath>
#include <memory>
#include <mutex>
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
  double* alpha = nullptr;  // For a LoRA layer's `b`, the layer's alpha, without which its values mean nothing.

  void set_alpha(double value) const { parameter->alpha = *alpha = value; }
};

using Fields = std::vector<Field>;

/// Marks the fields that are visited in its scope as LoRA adapters. It is no argument of the visitor, because a module
/// may pass on its Lora's fields through a visitor of its own.
class AdapterScope {
 public:
  explicit AdapterScope(double& layer_alpha) { current_ = &layer_alpha; }
  AdapterScope(const AdapterScope&) = delete;
  AdapterScope& operator=(const AdapterScope&) = delete;
  ~AdapterScope() { current_ = nullptr; }

  static double*& alpha() { return thread_wide<"adapter's alpha", double*>(); }

 private:
  double*& current_ = alpha();
};

/// Moves the target's LoRA alpha along with its values, that `fraction` of the way to the source's.
inline void blend_alpha(const Field& source, const Field& target, double fraction) {
  if (source.alpha != nullptr && target.alpha != nullptr)
    target.set_alpha(std::lerp(*target.alpha, *source.alpha, fraction));
}

/// A type-erased module.
struct ModuleView {
  Fields fields;  // In order, including running statistics. A tied parameter appears under each of its names.
  std::vector<std::pair<std::string, bool*>> modes;  // The `training` member of each module that has one.
};

/// Returns to the system what the fields' devices no longer use.
inline void trim_devices(const Fields& fields) {
  const DeviceInfo* trimmed = nullptr;
  for (const Field& field : fields) {
    if (std::exchange(trimmed, &field.parameter->device) != &field.parameter->device)
      field.parameter->device.allocator().trim();
  }
}

inline std::mutex& names_mutex() { return process_mutex<"lock of parameter names">(); }

/// The parameter's path in its module, or nothing if no module that holds it has been walked.
inline std::string name_of(const ParameterImpl& parameter) {
  const std::lock_guard lock(names_mutex());
  return parameter.name;
}

[[gnu::cold]] inline std::string describe(const ParameterImpl& parameter) {
  const std::string name = name_of(parameter);
  if (!name.empty()) return join({"the parameter '", name, "' of shape ", parameter.shape()});
  return join({"the parameter of shape ", parameter.shape(), " (number ", parameter.id.place().older,
               " in order of construction)"});
}

/// Throws unless a step could change the parameter.
inline void require_updatable(const ParameterImpl& parameter) {
  if (parameter.is_lazy()) {
    fail<ValueError>("backward: ", describe(parameter),
                     " is trainable, but stays in the file that it was loaded from, which is ",
                     "never written to. Freeze it and train an nn::Lora over it, or call sg::offload(model, folder) ",
                     "now that it is trainable");
  }
  if (!parameter.coding.format) return;
  fail<ValueError>("backward: ", describe(parameter), " is trainable, but is quantised to ",
                   info_of(*parameter.coding.format).name, ". Freeze it and train an nn::Lora over it");
}

inline namespace engine {

/// Has each parameter remember its path, for messages. A longer path comes from an enclosing module, and says more.
template <OnDemand = OnDemand{}>
void name_parameters(const Fields& fields) {
  const std::lock_guard lock(names_mutex());
  for (const Field& field : fields) {
    std::string& name = field.parameter->name;
    if (field.place != nullptr && field.name.size() > name.size() && field.name.ends_with(name)) name = field.name;
  }
}
SLIMGRAD_ENTRY(name_parameters<>);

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
