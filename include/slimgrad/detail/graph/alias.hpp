#pragma once

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/graph/leaf.hpp"
#include "slimgrad/detail/graph/op.hpp"
#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

/// Another name for a whole node: a `detach`, a result of `grad`, or a Tensor made from a Parameter. Passes look
/// through it, so it costs nothing; only reading one that leads to a parameter makes a copy.
class Alias : public Op {
 public:
  const bool passes_gradient;

  Alias(const Edge& edge, bool gradient)
      : Op(edge.node->type, edge.node->shape(), {.name = gradient ? "copy" : "detach", .form = Form::Copy},
           edges(edge.viewed(edge.node->layout)), Kind::Alias),
        passes_gradient(gradient) {
    follows_parameter = follows_parameter && gradient;
  }

  [[nodiscard]] Needs needs(int /*input*/) const override { return {.differentiable = passes_gradient}; }

  /// Turns a detach into a constant with no recipe, once it or its operand has a value.
  [[gnu::noinline]] void settle() {
    if (passes_gradient || inputs.empty()) return;
    const Node& operand = *inputs[0].node;
    const bool is_pending = operand.is_leaf() && static_cast<const Leaf&>(operand).is_pending();
    if (!value && operand.kind != Kind::Parameter && !is_pending) value = operand.value;
    if (!value) return;
    release_input_values();
    inputs.clear();
  }
};

template <Element T, Device D>
class TypedAlias final : public Alias {
 public:
  using Alias::Alias;

  void forward(const Call& call) const override { copy<T, D>(shape(), call.input<T>(0), call.output<T>()); }

  void backward(const Call& call) const override {
    copy<T, D>(shape(), call.output_gradient<T>(), call.input_gradient<T>(0));
  }
};

inline namespace engine {

template <Arithmetic T, Device D>
[[gnu::noinline]] Edge alias_of(const Edge& edge, bool passes_gradient) {
  const Edge alias = make_edge<TypedAlias<T, D>>(edge, passes_gradient);
  static_cast<Alias&>(*alias.node).settle();
  return alias.viewed(edge.layout);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(alias_of);

}  // namespace engine

}  // namespace slimgrad::detail
