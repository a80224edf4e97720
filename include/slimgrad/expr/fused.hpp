#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/graph/leaf.hpp"
#include "slimgrad/expr/tree.hpp"

namespace slimgrad::detail {

inline constexpr int max_leaves = 8;
inline constexpr int max_nodes = 24;

/// A derivative that `grad` has made may have more leaves than an expression.
inline constexpr int max_fused_leaves = max_program_sources - 1;

/// The reduction at the end of an expression, if any.
enum class Fold : std::uint8_t { None, Sum, Mean, Max };

/// An expression's forward and backward kernels, type-erased.
template <Element T>
struct FusedKernels {
  Needs (*needs)(const void* tree, int leaf);
  void (*forward)(const void* tree, const Shape& shape, const Source<T>* leaves, const Target<T>& result);
  /// The first source is the incoming gradient.
  void (*backward)(const void* tree, double scale, const Shape& shape, const Source<T>* sources,
                   const Target<T>* adjoints);
  /// Writes the expression on the current Tape.
  Symbol (*record)(const void* tree, const Symbol* leaves);
  /// Whether backward reads each element before it writes any gradient of it. Null stands for always.
  bool (*is_one_pass)(int leaves) = nullptr;
};

/// A copy of an expression's tree on the heap.
using OwnedTree = std::unique_ptr<const void, void (*)(const void*)>;

struct IsMaximum {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V maximum) const {
    return where(x == maximum, V(1), V(0));
  }
};

struct SplitAmongMaxima {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V maximum, V gradient, V ties) const {
    return where(x == maximum, gradient / ties, V(0));
  }
};

/// An element-wise expression as one op, with or without a reduction at its end. Equal operands become one input. The
/// result broadcasts to the expression's shape, with length 1 along the reduced axes. A reduction is never stored in
/// low precision.
template <Element T, Device D>
class FusedOp final : public Op {
 public:
  FusedOp(std::string_view name, const FusedKernels<T>& kernels, OwnedTree tree, std::span<const HeldEdge> leaves,
          const Shape& domain, Fold fold, const Shape& result)
      : FusedOp(name, kernels, std::move(tree), distinct(leaves), domain, fold, result) {
    leaves_ = static_cast<int>(leaves.size());
    if (kernels.is_one_pass != nullptr && !kernels.is_one_pass(leaves_))
      traits.in_place = traits.gradient_over_value = 0;
    for (int leaf = 0; leaf < leaves_; ++leaf) {
      while (inputs[input_of_[leaf]] != leaves[leaf].get()) ++input_of_[leaf];
    }
  }

  void forward(const Call& call) const override {
    const Shape domain = domain_of(call);
    const Region<T> result = call.output<T>();
    evaluate(call, domain, {result, fold_ == Fold::Max ? Write::AssignMax : call.result.write});
    if (call.cut != Cut::Terms) finish(call);
  }

  void merge(const Call& call) const override { copy<T, D>(shape(), call.input<T>(0), {call.output<T>(), Write::Add}); }

  void finish(const Call& call) const override {
    if constexpr (Real<T>) {
      if (fold_ == Fold::Mean) divide<T, D>(call.output<T>(), static_cast<T>(terms_));
    }
  }

  [[nodiscard]] Needs needs(int input) const override {
    Needs all = no_gradient;
    for (int leaf = 0; Real<T> && leaf < leaves_; ++leaf) {
      const Needs own = kernels_.needs(tree_.get(), leaf);
      if (input_of_[leaf] != input || !own.differentiable) continue;
      all.differentiable = true;
      for (int other = 0; other < leaves_; ++other) {
        if ((own.inputs & input_bit(other)) != 0) all.inputs |= input_bit(input_of_[other]);
      }
    }
    return fold_ == Fold::Max ? Needs{all.differentiable, all_inputs, true} : all;
  }

  void backward(const Call& call) const override {
    if constexpr (Real<T>) {
      const Shape domain = domain_of(call);
      std::array<Source<T>, max_fused_leaves + 1> sources;
      std::array<Target<T>, max_fused_leaves> adjoints;
      sources[0] = fold_ == Fold::Max ? gradient_of_maxima(call, domain) : call.output_gradient<T>();
      InputSet written = 0;
      for (int leaf = 0; leaf < leaves_; ++leaf) {
        const int input = input_of_[leaf];
        sources[leaf + 1] = call.input_or<T>(input, 1);
        if (!kernels_.needs(tree_.get(), leaf).differentiable) continue;
        adjoints[leaf] = call.input_gradient<T>(input);
        if ((written & input_bit(input)) != 0) adjoints[leaf].write = Write::Add;
        written |= input_bit(input);
      }
      const double scale = fold_ == Fold::Mean ? 1 / terms_ : 1;
      kernels_.backward(tree_.get(), scale, domain, sources.data(), adjoints.data());
    }
  }

  [[nodiscard]] int cut_axis(Cut /*cut*/, int input) const override {
    const Shape& own = inputs[input].shape();
    return own.rank() > 0 && own[-1] == width_ ? own.rank() - 1 : uncut;
  }

  [[nodiscard]] std::optional<InputSet> row_inputs() const override {
    InputSet tall = 0;
    for (int i = 0; i < std::ssize(inputs); ++i) tall |= drop_last(inputs[i].shape()).elements() > 1 ? input_bit(i) : 0;
    return tall;
  }

  [[nodiscard]] Fold fold() const { return fold_; }
  [[nodiscard]] double terms() const { return terms_; }

  /// Writes the expression, without its reduction, on the current Tape. `symbols` has one for each input.
  Symbol record(const Symbol* symbols) const {
    std::array<Symbol, max_fused_leaves> leaves;
    for (int leaf = 0; leaf < leaves_; ++leaf) leaves[leaf] = symbols[input_of_[leaf]];
    return kernels_.record(tree_.get(), leaves.data());
  }

 private:
  FusedOp(std::string_view name, const FusedKernels<T>& kernels, OwnedTree tree, std::vector<Edge>&& operands,
          const Shape& domain, Fold fold, const Shape& result)
      : Op(fold == Fold::None && !continues_sum(operands, result) ? result_type<T>(operands) : type_of<T>, result,
           describe(name, operands, domain, fold, result), std::move(operands)),
        kernels_(kernels),
        tree_(std::move(tree)),
        terms_(static_cast<double>(domain.elements()) / static_cast<double>(std::max<Index>(result.elements(), 1))),
        width_(domain.rank() > 0 ? domain[-1] : 1),
        fold_(fold) {}

  /// Whether the result keeps the precision of an operand that comes from a reduction, as a running total must: if it
  /// is one number, or if the other operands are only constants such as `zeros`.
  static bool continues_sum(const std::vector<Edge>& operands, const Shape& result) {
    bool has_sum = false;
    bool has_data = false;
    for (const Edge& operand : operands) {
      const Node& node = *operand.node;
      if (!is_low_precision(node.type)) {
        has_sum = true;
      } else {
        has_data = has_data || node.kind != Node::Kind::Data || !static_cast<const Leaf&>(node).is_constant();
      }
    }
    return has_sum && (!has_data || result.elements() == 1);
  }

  static Traits describe(std::string_view name, const std::vector<Edge>& operands, const Shape& domain, Fold fold,
                         const Shape& result) {
    // An operand that broadcasts is read many times, so nothing may be written over it.
    InputSet in_place = 0;
    for (int i = 0; fold != Fold::Max && i < std::ssize(operands); ++i) {
      if (operands[i].shape().elements() == domain.elements()) in_place |= input_bit(i);
    }
    return {
        .name = name,
        .cost = cost_of_passes(domain, static_cast<int>(operands.size()) + 1),
        .cheap = fold == Fold::None,
        .in_place = in_place,
        .gradient_over_value = in_place,
        .columns = fold == Fold::None && result.rank() > 0 ? Columns::Local : Columns::None,
        .reduces_columns = Real<T> && (fold == Fold::Sum || fold == Fold::Mean) && reduces_last_axis(domain, result),
        .is_activation = fold == Fold::None && operands.size() == 1,
        .form = Form::Elementwise,
        .backward_scratch = fold == Fold::Max ? (domain.elements() + result.elements()) * sizeof(T) : 0};
  }

  static bool reduces_last_axis(const Shape& domain, const Shape& result) {
    return domain.rank() > 0 && domain[-1] > 1 && (result.rank() == 0 || result[-1] == 1);
  }

  static std::vector<Edge> distinct(std::span<const HeldEdge> leaves) {
    std::vector<Edge> unique;
    unique.reserve(leaves.size());
    for (const HeldEdge& leaf : leaves) {
      bool seen = false;
      for (const Edge& edge : unique) seen = seen || edge == leaf.get();
      if (!seen) unique.push_back(leaf.get());
    }
    return unique;
  }

  static Shape domain_of(const Call& call) {
    Shape domain = call.inputs[0].layout->shape;
    for (const Operand& input : call.inputs.subspan(1)) domain = broadcast("elementwise", domain, input.layout->shape);
    return domain;
  }

  void evaluate(const Call& call, const Shape& domain, const Target<T>& result) const {
    std::array<Source<T>, max_fused_leaves> sources;
    for (int leaf = 0; leaf < leaves_; ++leaf) sources[leaf] = call.input<T>(input_of_[leaf]);
    kernels_.forward(tree_.get(), domain, sources.data(), result);
  }

  /// Ties split the gradient evenly. The values come from the forward kernel again, because a compiler may round
  /// them differently inside another one.
  [[gnu::cold]] [[nodiscard]] Region<const T> gradient_of_maxima(const Call& call, const Shape& domain) const {
    const Region<T> values = call.scratch_piece<T>(0, domain);
    const Region<T> maxima = call.output<T>();
    const Region<T> ties(values.data() + values.size(), maxima.shape());
    evaluate(call, domain, values);
    map<T, D>(IsMaximum{}, domain, {values, maxima}, {ties});
    map<T, D>(SplitAmongMaxima{}, domain, {values, maxima, call.output_gradient<T>(), ties}, {values});
    return values;
  }

  const FusedKernels<T>& kernels_;
  OwnedTree tree_;
  double terms_;  // Of each element of the result.
  Index width_;   // The last length of the expression.
  Fold fold_;
  int leaves_ = 0;
  std::array<std::uint8_t, max_fused_leaves> input_of_{};
};

inline namespace engine {

template <Arithmetic T, Device D>
Edge make_fused(std::string_view name, const FusedKernels<T>& kernels, OwnedTree tree, std::span<const HeldEdge> leaves,
                const Shape& domain, Fold fold, const Shape& result, const char* formula) {
  Edge made = make_edge<FusedOp<T, D>>(name, kernels, std::move(tree), leaves, domain, fold, result);
  if (OpOrigin* const origin = static_cast<Op&>(*made.node).origin.get()) origin->formula = formula;
  return made;
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(make_fused);

}  // namespace engine

/// All that is compiled for each type of expression: its two kernels, and its formula.
template <ExpressionTree Tree, Arithmetic T, Device D>
struct Fused {
  static void forward(const void* tree, const Shape& shape, const Source<T>* leaves, const Target<T>& result) {
    Backend<D>::template map<Tree::leaves, 1>(Evaluate<Tree>{*static_cast<const Tree*>(tree)}, shape, leaves, &result);
  }

  static void backward(const void* tree, double scale, const Shape& shape, const Source<T>* sources,
                       const Target<T>* adjoints) {
    if constexpr (Real<T>) {
      Backend<D>::template map<Tree::leaves + 1, Tree::leaves>(Sweep<Tree>{*static_cast<const Tree*>(tree), scale},
                                                               shape, sources, adjoints);
    }
  }

  static Needs needs(const void* /*tree*/, int leaf) { return Tree::needs(leaf); }

  static Symbol record([[maybe_unused]] const void* tree, [[maybe_unused]] const Symbol* leaves) {
    if constexpr (Real<T>) return static_cast<const Tree*>(tree)->record(leaves);
    return {};
  }

  SLIMGRAD_HIDDEN static constexpr FusedKernels<T> kernels{needs, forward, backward, record};

  static Edge make(std::string_view name, const Tree& tree, std::span<const HeldEdge> leaves, const Shape& domain,
                   Fold fold, const Shape& result, const char* formula = nullptr) {
    OwnedTree copy(new Tree(tree), [](const void* self) { delete static_cast<const Tree*>(self); });
    return make_fused<T, D>(name, kernels, std::move(copy), leaves, domain, fold, result, formula);
  }
};

inline namespace engine {

/// A copy or a reduction of one plain operand.
template <Arithmetic T, Device D>
Edge fold_edge(std::string_view name, const Edge& edge, Fold fold, const Shape& result) {
  const HeldEdge leaf(edge);
  return Fused<Input, T, D>::make(name, Input{}, std::span(&leaf, 1), edge.shape(), fold, result);
}
SLIMGRAD_ENTRY_FOR_ARITHMETIC(fold_edge);

}  // namespace engine

}  // namespace slimgrad::detail
