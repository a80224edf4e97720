#pragma once

#include <algorithm>
#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "slimgrad/tensor/parameter.hpp"

namespace slimgrad {
namespace detail {

/// What `fields` is given. It is called with each field's name and the field.
template <class Visit>
concept FieldVisitor = std::is_class_v<std::remove_cvref_t<Visit>>;

struct AnyVisit {
  template <class Field>
  void operator()(std::string_view /*name*/, Field& /*field*/) const {}
};

template <class X>
inline constexpr bool has_fields_or_holds_parameters = requires(X& module) { module.fields(AnyVisit{}); };

template <Element T, Device D>
inline constexpr bool has_fields_or_holds_parameters<Parameter<T, D>> = true;

template <>
inline constexpr bool has_fields_or_holds_parameters<ParameterHandle> = true;

template <class X>
inline constexpr bool has_fields_or_holds_parameters<std::vector<X>> = has_fields_or_holds_parameters<X>;

template <class X>
inline constexpr bool has_fields_or_holds_parameters<std::optional<X>> = has_fields_or_holds_parameters<X>;

}  // namespace detail

/// A struct with `fields(visit)`, a Parameter, or a vector or optional of them.
template <class X>
concept Module = detail::has_fields_or_holds_parameters<std::remove_cvref_t<X>>;

using NamedParameter = std::pair<std::string, ParameterHandle>;

namespace detail {

/// Lists every parameter field in order, with statistics and with ties under each of their names.
struct FieldWalker {
  std::vector<NamedParameter> found;
  std::vector<std::shared_ptr<Slot>*> places;        // Where each of those holds its slot, or null for a handle.
  std::vector<std::pair<std::string, bool*>> modes;  // The `training` member of each module that has one.

  template <Module X>
  void walk(const std::string& path, X& field) {
    const auto child = [&](std::string_view name) { return path + (path.empty() ? "" : ".") + std::string(name); };
    if constexpr (std::same_as<X, ParameterHandle>) {
      found.emplace_back(path, field);
      places.push_back(nullptr);
    } else if constexpr (TensorLike<X>) {
      if (!field) return;
      found.emplace_back(path, field);
      places.push_back(&Access::place_of_slot(field));
    } else if constexpr (requires { field.fields(AnyVisit{}); }) {
      if constexpr (requires {
                      { field.training } -> std::same_as<bool&>;
                    })
        modes.emplace_back(path, &field.training);
      field.fields([&]<class Field>(std::string_view name, Field& inner) {
        static_assert(Module<Field>,
                      "slimgrad: a field must be a Parameter, a module, or a vector or optional of them");
        if constexpr (Module<Field>) walk(child(name), const_cast<std::remove_const_t<Field>&>(inner));
      });
    } else if constexpr (requires { field.has_value(); }) {
      if (field) walk(path, *field);
    } else {
      for (std::size_t i = 0; i < field.size(); ++i) walk(child(std::to_string(i)), field[i]);
    }
  }
};

/// `fields` need not be const, and listing changes nothing, so a const model is fine.
template <Module M>
std::vector<NamedParameter> all_fields(const M& model) {
  FieldWalker walker;
  walker.walk({}, const_cast<M&>(model));
  return std::move(walker.found);
}

inline Slot& slot_of(const ParameterHandle& handle) { return *Access::slot(handle); }

/// Each slot once, under its first name.
inline std::vector<NamedParameter> distinct_fields(std::vector<NamedParameter> fields) {
  std::unordered_set<const Slot*> seen;
  std::erase_if(fields, [&](const NamedParameter& field) { return !seen.insert(&slot_of(field.second)).second; });
  return fields;
}

/// Names and shapes must be equal, and so must types, unless `converting` between real ones.
inline void check_same_fields(std::string_view who, const std::vector<NamedParameter>& from,
                              const std::vector<NamedParameter>& to, bool converting) {
  for (std::size_t i = 0; i < std::max(from.size(), to.size()); ++i) {
    if (i >= from.size() || i >= to.size()) {
      fail<ShapeError>(who, ": only the ", i < from.size() ? "source" : "target", " has the field '",
                       (i < from.size() ? from : to)[i].first, "'; both must have the same fields");
    }
    const Slot& source = slot_of(from[i].second);
    const Slot& target = slot_of(to[i].second);
    const bool converts = converting && source.type != Type::Int64 && target.type != Type::Int64;
    if (from[i].first != to[i].first || source.shape() != target.shape() || (source.type != target.type && !converts)) {
      fail<ShapeError>(who, ": the source has '", from[i].first, "' as ", name_of(source.type), source.shape(),
                       " where the target has '", to[i].first, "' as ", name_of(target.type), target.shape(),
                       "; both must have the same fields");
    }
  }
}

}  // namespace detail

/// In field order, named as `blocks.0.up.weight`; a tied one under its first name; no statistics.
template <Module M>
std::vector<NamedParameter> named_parameters(const M& model) {
  std::vector<NamedParameter> named = detail::distinct_fields(detail::all_fields(model));
  std::erase_if(named, [](const NamedParameter& field) { return detail::slot_of(field.second).statistic; });
  return named;
}

template <Module M>
std::vector<ParameterHandle> parameters(const M& model) {
  std::vector<ParameterHandle> handles;
  for (NamedParameter& named : named_parameters(model)) handles.push_back(std::move(named.second));
  return handles;
}

/// Sets the `bool training` of every module that has one.
template <Module M>
void set_training(M& model, bool training) {
  detail::FieldWalker walker;
  walker.walk({}, model);
  for (const auto& mode : walker.modes) *mode.second = training;
}

template <Module M>
void set_trainable(const M& model, bool trainable) {
  for (const ParameterHandle& handle : parameters(model)) handle.set_trainable(trainable);
}

template <Module M>
void clear_grad(const M& model) {
  for (const ParameterHandle& handle : parameters(model)) detail::slot_of(handle).gradient = {};
}

/// Frees the optimizer state and restarts the step counts, so that any rule may follow, on any ranks.
template <Module M>
void clear_state(const M& model) {
  for (const NamedParameter& field : detail::all_fields(model)) {
    detail::slot_of(field.second).state = {};
    detail::slot_of(field.second).agreed = {};
  }
}

}  // namespace slimgrad
