#pragma once

#include <concepts>
#include <type_traits>

#include "slimgrad/detail/backend/lane.hpp"
#include "slimgrad/detail/graph/op.hpp"
#include "slimgrad/expr/symbol.hpp"

// The type of an expression. It holds functions and scalars but no tensors, so a kernel can take it by value.
//
// A tree numbers its tensor operands ("leaves") and its nodes from left to right. Forward writes every node's value
// to an array, and the reverse sweep reads them back; once both are inlined the array lives in registers.

namespace slimgrad::detail {

/// A function of one argument has `value(x)` and `slope(x, y)`, where y is the value. One of several has
/// `value(arguments...)` and `slopes(arguments..., y)`, unless it declares `no_gradient`. It may also declare:
/// - `reads(i)`: the arguments that slope i depends on, as an InputSet, if not all;
/// - `selects`: a slope of 0 means that the argument was not used, and blocks even an infinite gradient;
/// - `exact`: it works on integers.
template <class F>
concept Selects = F::selects;

template <class F>
concept Exact = F::exact;

template <class F>
concept HasNoGradient = F::no_gradient;

template <class Tree>
concept ExpressionTree = std::is_trivially_destructible_v<Tree> && requires {
  { Tree::leaves + Tree::nodes } -> std::same_as<int>;
};

template <std::copy_constructible F, Lane V, std::same_as<V>... Arguments>
SLIMGRAD_FN Lanes<V, sizeof...(Arguments)> slopes_of_call(const F& function, V y, Arguments... arguments) {
  if constexpr (sizeof...(Arguments) == 1) {
    return {function.slope(arguments..., y)};
  } else {
    return function.slopes(arguments..., y);
  }
}

/// A tensor operand.
struct Input {
  static constexpr int leaves = 1;
  static constexpr int nodes = 1;

  template <Lane V>
  SLIMGRAD_FN V forward(const V* inputs, V* values) const {
    return values[0] = inputs[0];
  }

  template <Lane V>
  SLIMGRAD_FN void reverse(V gradient, const V* /*values*/, V* adjoints) const {
    adjoints[0] = gradient;
  }

  static Symbol record(const Symbol* inputs) { return inputs[0]; }
  static constexpr Needs needs(int /*leaf*/) { return {}; }
};

template <Element T>
struct Constant {
  static constexpr int leaves = 0;
  static constexpr int nodes = 1;

  T value;

  template <Lane V>
  SLIMGRAD_FN V forward(const V* /*inputs*/, V* values) const {
    return values[0] = V(value);
  }

  template <Lane V>
  SLIMGRAD_FN void reverse(V /*gradient*/, const V* /*values*/, V* /*adjoints*/) const {}

  Symbol record(const Symbol* /*inputs*/) const { return value; }
  static constexpr Needs needs(int /*leaf*/) { return no_gradient; }
};

/// Writes a call of `function` on the current tape. Its slopes are the function's own, and not those of its formula.
template <std::copy_constructible F, std::same_as<Symbol>... Arguments>
[[gnu::noinline, gnu::cold]] SLIMGRAD_ANY_DEVICE Symbol record_call([[maybe_unused]] const F& function,
                                                                    [[maybe_unused]] Arguments... arguments) {
#ifdef __CUDA_ARCH__  // Tapes exist only on the host.
  return {};
#else
  Tape& tape = *Tape::current();
  const Symbol y = Symbol::at(tape.add({Opcode::Call, {Symbol(function.value(arguments...)).position(), -1, -1}}));
  if constexpr (!HasNoGradient<F>) {
    const Lanes<Symbol, sizeof...(Arguments)> slopes = slopes_of_call(function, y, arguments...);
    const Symbol* slope = slopes.items;
    for (const Symbol argument : {arguments...}) tape.add_slope(y.id, {argument.id, (slope++)->position(), Selects<F>});
  }
  return y;
#endif
}

/// The argument at `Position`, whose leaves and nodes start at `Leaf` and `Node` within its call.
template <int Position, int Leaf, int Node, ExpressionTree Tree>
struct Argument {
  static constexpr int position = Position;
  static constexpr int first_leaf = Leaf;
  static constexpr int first_node = Node;
  static constexpr InputSet leaf_set = (input_bit(Tree::leaves) - 1) << Leaf;
  using Subtree = Tree;

  Tree tree;
};

template <std::copy_constructible F, class... Arguments>
struct Applied : Arguments... {
  static constexpr int leaves = (Arguments::Subtree::leaves + ...);
  static constexpr int nodes = 1 + (Arguments::Subtree::nodes + ...);

  F function;

  template <Lane V>
  SLIMGRAD_FN V forward(const V* inputs, V* values) const {
    return values[0] = function.value(
               Arguments::tree.forward(inputs + Arguments::first_leaf, values + Arguments::first_node)...);
  }

  /// A gradient of 0 stays 0 whatever the slope, which makes an unselected branch harmless.
  template <Lane V>
  SLIMGRAD_FN void reverse(V gradient, const V* values, V* adjoints) const {
    if constexpr (!HasNoGradient<F>) {
      const Lanes<V, sizeof...(Arguments)> slopes =
          slopes_of_call(function, values[0], values[Arguments::first_node]...);
      (Arguments::tree.reverse(chain(gradient, slopes[Arguments::position]), values + Arguments::first_node,
                               adjoints + Arguments::first_leaf),
       ...);
    }
  }

  Symbol record(const Symbol* inputs) const {
    // Braces fix the order, so that every compiler makes the same tape.
    const Symbol arguments[] = {Arguments::tree.record(inputs + Arguments::first_leaf)...};
    return record_call(function, arguments[Arguments::position]...);
  }

  /// The leaves that the gradient of `leaf` depends on.
  static constexpr Needs needs(int leaf) {
    Needs result = no_gradient;
    if constexpr (!HasNoGradient<F>) {
      (((Arguments::leaf_set & input_bit(leaf)) != 0 ? void(result = needs_through<Arguments>(leaf)) : void()), ...);
    }
    return result;
  }

 private:
  template <Lane V>
  SLIMGRAD_FN static V chain(V gradient, V slope) {
    if constexpr (Selects<F>) return gate_product(gradient, slope);
    return scale_or_zero(gradient, slope);
  }

  template <class Through>
  static constexpr Needs needs_through(int leaf) {
    InputSet read = all_inputs;
    if constexpr (requires { F::reads(0); }) read = F::reads(Through::position);
    Needs result = Through::Subtree::needs(leaf - Through::first_leaf);
    result.inputs <<= Through::first_leaf;
    result.inputs |= (((read & input_bit(Arguments::position)) != 0 ? Arguments::leaf_set : 0) | ...);
    return result;
  }
};

template <std::copy_constructible F, ExpressionTree A>
constexpr auto applied(const F& function, const A& a) {
  return Applied<F, Argument<0, 0, 1, A>>{{a}, function};
}

template <std::copy_constructible F, ExpressionTree A, ExpressionTree B>
constexpr auto applied(const F& function, const A& a, const B& b) {
  return Applied<F, Argument<0, 0, 1, A>, Argument<1, A::leaves, 1 + A::nodes, B>>{{a}, {b}, function};
}

template <std::copy_constructible F, ExpressionTree A, ExpressionTree B, ExpressionTree C>
constexpr auto applied(const F& function, const A& a, const B& b, const C& c) {
  return Applied<F, Argument<0, 0, 1, A>, Argument<1, A::leaves, 1 + A::nodes, B>,
                 Argument<2, A::leaves + B::leaves, 1 + A::nodes + B::nodes, C>>{{a}, {b}, {c}, function};
}

/// The forward kernel of a tree.
template <ExpressionTree Tree>
struct Evaluate {
  Tree tree;

  template <Lane V, std::same_as<V>... Rest>
  SLIMGRAD_FN V operator()(V first, Rest... rest) const {
    const V inputs[] = {first, rest...};
    V values[Tree::nodes];
    return tree.forward(inputs, values);
  }
};

/// The backward kernel of a tree: it recomputes forward in registers, and returns one gradient for each leaf.
template <ExpressionTree Tree>
struct Sweep {
  Tree tree;
  double scale;

  template <Lane V, std::same_as<V>... Leaves>
  SLIMGRAD_FN Lanes<V, Tree::leaves> operator()(V gradient, Leaves... leaves) const {
    const V inputs[] = {leaves...};
    V values[Tree::nodes];
    Lanes<V, Tree::leaves> adjoints{(void(leaves), V(0))...};
    tree.forward(inputs, values);
    tree.reverse(gradient * V(scale), values, adjoints.items);
    return adjoints;
  }
};

}  // namespace slimgrad::detail
