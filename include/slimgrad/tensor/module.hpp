#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/tensor/parameter.hpp"

namespace slimgrad {
namespace detail {

/// The argument of a module's `fields`. It is called with each field's name and the field.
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

/// A parameter and its dotted path in the model.
using NamedParameter = std::pair<std::string, ParameterHandle>;

namespace detail {

struct FieldWalker : ModuleView {
  template <Module X>
  void walk(const std::string& path, X& field) {
    const auto child = [&](std::string_view name) { return path + (path.empty() ? "" : ".") + std::string(name); };
    if constexpr (std::same_as<X, ParameterHandle>) {
      fields.push_back({path, Access::impl(field)});
    } else if constexpr (TensorLike<X>) {
      if (!field) return;
      fields.push_back({path, Access::impl(field), &Access::place_of_impl(field), AdapterScope::alpha()});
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
ModuleView view_of(const M& model) {
  FieldWalker walker;
  walker.walk({}, const_cast<M&>(model));
  name_parameters(walker.fields);
  return walker;
}

template <Module M>
Fields all_fields(const M& model) {
  return view_of(model).fields;
}

/// The model's parameters, a tied one only once, without running statistics.
template <Module M>
Fields weight_fields(const M& model) {
  Fields fields = distinct_fields(all_fields(model));
  std::erase_if(fields, [](const Field& field) { return field.parameter->statistic; });
  return fields;
}

template <OnDemand = OnDemand{}>
ParameterImpls parameters_of(const Fields& fields) {
  ParameterImpls all;
  all.reserve(fields.size());
  for (const Field& field : fields) all.push_back(field.parameter);
  return all;
}

template <OnDemand = OnDemand{}>
ParameterImpls parameters_of(std::initializer_list<ParameterHandle> handles) {
  ParameterImpls all;
  all.reserve(handles.size());
  for (const ParameterHandle& handle : handles) all.push_back(Access::impl(handle));
  return all;
}

}  // namespace detail

/// The model's parameters in field order, with names such as `blocks.0.up.weight`. A tied one appears once, under its
/// first name. Running statistics are left out.
template <Module M>
std::vector<NamedParameter> named_parameters(const M& model) {
  std::vector<NamedParameter> named;
  for (detail::Field& field : detail::weight_fields(model)) {
    named.emplace_back(std::move(field.name), detail::Access::make<ParameterHandle>(std::move(field.parameter)));
  }
  return named;
}

/// The model's parameters, as `named_parameters` lists them but without the names.
template <Module M>
std::vector<ParameterHandle> parameters(const M& model) {
  std::vector<ParameterHandle> handles;
  for (const detail::Field& field : detail::weight_fields(model))
    handles.push_back(detail::Access::make<ParameterHandle>(field.parameter));
  return handles;
}

/// Switches between training and evaluation mode, by setting the `bool training` of every module that has one.
template <Module M>
void set_training(M& model, bool training) {
  for (const auto& mode : detail::view_of(model).modes) *mode.second = training;
}

/// Freezes or unfreezes every parameter of the model, like PyTorch's `requires_grad_`.
template <Module M>
void set_trainable(const M& model, bool trainable) {
  for (const detail::Field& field : detail::all_fields(model)) field.parameter->set_trainable(trainable);
}

/// Frees the model's stored gradients, like PyTorch's `zero_grad`.
template <Module M>
void clear_grad(const M& model) {
  for (const detail::Field& field : detail::weight_fields(model)) field.parameter->clear_gradient();
}

/// Frees the optimizer state and resets the step counts, so that training may go on with another rule or other ranks.
template <Module M>
void clear_state(const M& model) {
  for (const detail::Field& field : detail::all_fields(model)) {
    field.parameter->state = {};
    field.parameter->record = nullptr;
  }
}

}  // namespace slimgrad
