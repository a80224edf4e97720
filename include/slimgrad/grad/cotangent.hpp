#pragma once

#include <utility>
#include <vector>

#include "slimgrad/grad/formula.hpp"

namespace slimgrad::detail {

/// A value that is 0 but for its inputs, each of which is added to a view of it.
template <std::floating_point T, Device D>
class Assemble final : public Op {
 public:
  Assemble(const Shape& shape, std::vector<Edge>&& parts, std::vector<Layout> views)
      : Op(type_of<T>, shape, {.name = "grad", .cost = cost_of_passes(shape, 3), .cheap = true, .form = Form::Assemble},
           std::move(parts)),
        places(std::move(views)) {}

  const std::vector<Layout> places;

  void forward(const Call& call) const override {
    fill<T, D>(call.output<T>(), 0);
    for (int i = 0; i < std::ssize(places); ++i)
      copy<T, D>(places[i].shape, call.input<T>(i), {Region<T>(call.output<T>().data(), places[i]), Write::Add});
  }

  [[nodiscard]] Needs needs(int /*input*/) const override { return {}; }

  void backward(const Call& call) const override {
    for (int i = 0; i < std::ssize(places); ++i) {
      copy<T, D>(places[i].shape, Region<const T>(call.output_gradient<T>().data(), places[i]),
                 call.input_gradient<T>(i));
    }
  }
};

/// Reads a view of a node from another tensor of that node's shape.
template <std::floating_point T, Device D>
Edge same_view(const Edge& whole, Layout view) {
  const Edge packed = dense<T, D>(whole);
  view.offset += packed.layout.offset;
  return packed.viewed(view);
}

/// The gradient of one node, as its terms come in. They stay a formula for as long as that is small.
class Cotangent {
 public:
  /// Formulas fuse up to these sizes. Each further derivative reads one more tensor, up to `max_fused_leaves`.
  static constexpr int most_leaves = max_leaves;
  static constexpr int most_entries = 96;

  /// `term` broadcasts to the shape of `view`, which is a view of `node`.
  template <std::floating_point T, Device D>
  void add(const Node& node, const Layout& view, Formula term) {
    if (view.shape.elements() != node.shape().elements()) {
      parts_.push_back(evaluated<T, D>(std::move(term), view.shape));
      return places_.push_back(view);
    }
    if (view.shape != node.shape() || !view.is_dense())
      term = Formula(in_order_of_node<T, D>(evaluated<T, D>(std::move(term), view.shape), view, node.shape()));
    if (!sum_) return void(sum_ = std::move(term));
    for (Formula* each : {&sum_, &term}) {
      if (each->is_plain() || (sum_.leaves.size() + term.leaves.size() <= most_leaves &&
                               sum_.tape.entries.size() + term.tape.entries.size() <= most_entries))
        continue;
      // As a reduction, a running sum is never rounded to low precision.
      const Fold fold = is_low_precision(node.type) ? Fold::Sum : Fold::None;
      *each = Formula(make_op<T, D>(std::move(*each), node.shape(), fold, node.shape()));
    }
    Sketch sketch;
    const Symbol earlier = sketch.read(sum_);
    sum_ = sketch.formula(earlier + sketch.read(term));
  }

  /// The sum of the terms, which is false if there were none.
  template <std::floating_point T, Device D>
  Formula take(const Node& node) {
    if (!parts_.empty()) {
      add<T, D>(node, node.layout,
                Formula(make_edge<Assemble<T, D>>(node.shape(), std::move(parts_), std::move(places_))));
    }
    return std::move(sum_);
  }

 private:
  /// Undoes the transposes and reshapes of a view that covers its node.
  template <std::floating_point T, Device D>
  static Edge in_order_of_node(const Edge& values, const Layout& view, const Shape& shape) {
    Shape axes;
    const std::array<int, max_rank> order = memory_order(view);
    for (int axis = 0; axis < view.shape.rank(); ++axis) axes.push_back(order[axis]);
    return reshaped<T, D>(values.viewed(permuted(values.layout, axes)), shape);
  }

  Formula sum_;
  std::vector<Edge> parts_;     // The terms that cover only some of the node,
  std::vector<Layout> places_;  // and their views of it.
};

}  // namespace slimgrad::detail
