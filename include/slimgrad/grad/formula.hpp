#pragma once

// Element-wise expressions that are put together at run time. As ops they are FusedOps like any other.

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "slimgrad/grad/tapes.hpp"
#include "slimgrad/ops/cast.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad::detail {

/// A function of some tensors that has not been made an op yet, so it can still fuse with what reads it.
struct Formula {
  Tape tape;
  int root = -1;
  std::vector<Edge> leaves;  // One for each position of an Input.

  Formula() = default;
  explicit Formula(Edge edge) : root(tape.add({Opcode::Input})), leaves(edges(std::move(edge))) {}
  explicit Formula(double constant) : root(tape.add({.code = Opcode::Constant, .constant = constant})) {}

  explicit operator bool() const { return root >= 0; }

  /// Whether it is one tensor or one number.
  [[nodiscard]] bool is_plain() const { return tape.entries.size() == 1; }
};

/// A scope in which Symbols stand for tensors.
class Sketch {
 public:
  Symbol read(const Edge& edge) {
    const auto position = static_cast<int>(std::find(leaves_.begin(), leaves_.end(), edge) - leaves_.begin());
    if (position == std::ssize(leaves_)) {
      leaves_.push_back(edge);
      symbols_.push_back(input_symbol(position));
    }
    return symbols_[position];
  }

  Symbol read(const Formula& formula) {
    return copy_formula(formula.tape, formula.root,
                        [&](int id) { return read(formula.leaves[position_of(formula.tape.entries[id])]); });
  }

  /// What `root` depends on, and no more. If `stored` is given, it is read in the place of computing `known`.
  [[nodiscard]] Formula formula(Symbol root, Symbol known = {}, const Edge* stored = nullptr) const {
    Formula made;
    const TapeScope scope(made.tape);
    const auto stand_in = [&](int id) {
      made.leaves.push_back(id == known.id ? *stored : leaves_[position_of(tape_.entries[id])]);
      return input_symbol(static_cast<int>(made.leaves.size()) - 1);
    };
    made.root = copy_formula(tape_, root.id, stand_in, known.id).id;
    return made;
  }

  [[nodiscard]] bool is_call(Symbol symbol) const { return tape_.entries[symbol.id].code == Opcode::Call; }

 private:
  Tape tape_;
  TapeScope scope_{tape_};
  std::vector<Edge> leaves_;
  List<Symbol> symbols_;
};

/// What a FusedOp keeps in the place of an expression's tree: a formula and its gradients. Input `leaves` is the
/// incoming gradient.
template <std::floating_point T, Device D>
class FormulaTree {
 public:
  FormulaTree(Tape&& tape, int root, int leaves) : tape_(std::move(tape)), root_(root), leaves_(leaves) {
    const TapeScope scope(tape_);
    const int own = tape_.entries.size();
    const Adjoints adjoints(Symbol::at(root), input_symbol(leaves));
    List<InputSet> reads;
    for (const Tape::Entry& entry : tape_.entries) {
      InputSet read = entry.code == Opcode::Input && position_of(entry) < leaves ? input_bit(position_of(entry)) : 0;
      for (const int operand : entry.operands) read |= operand >= 0 ? reads[operand] : 0;
      reads.push_back(read);
    }
    needs_.fill(no_gradient);
    for (int id = 0; id < own; ++id) {
      const int adjoint = adjoints.of(Symbol::at(id)).id;
      if (tape_.entries[id].code != Opcode::Input || adjoint < 0) continue;
      adjoints_[position_of(tape_.entries[id])] = adjoint;
      needs_[position_of(tape_.entries[id])] = {.inputs = reads[adjoint]};
    }
  }

  static Needs needs(const void* tree, int leaf) { return self(tree).needs_[leaf]; }

  static void forward(const void* tree, const Shape& shape, const Source<T>* leaves, const Target<T>& result) {
    self(tree).run(List<int>(1, self(tree).root_), 1, shape, leaves, {}, &result);
  }

  static void backward(const void* tree, double scale, const Shape& shape, const Source<T>* sources,
                       const Target<T>* adjoints) {
    const FormulaTree& own = self(tree);
    const int most = Backend<D>::program_targets(own.leaves_ + 1);
    List<int> roots;
    std::array<Target<T>, max_fused_leaves> targets;
    for (int leaf = 0; leaf < own.leaves_; ++leaf) {
      if (adjoints[leaf]) {
        targets[roots.size()] = adjoints[leaf];
        roots.push_back(own.adjoints_[leaf]);
      }
      if (roots.empty() || (roots.size() < most && leaf + 1 < own.leaves_)) continue;
      own.run(roots, scale, shape, sources + 1, sources[0], targets.data());
      roots.clear();
    }
  }

  static Symbol record(const void* tree, const Symbol* leaves) {
    const Tape& tape = self(tree).tape_;
    return copy_formula(tape, self(tree).root_, [&](int id) { return leaves[position_of(tape.entries[id])]; });
  }

  static bool is_one_pass(int leaves) { return leaves <= Backend<D>::program_targets(leaves + 1); }

  SLIMGRAD_HIDDEN static constexpr FusedKernels<T> kernels{needs, forward, backward, record, is_one_pass};

 private:
  static const FormulaTree& self(const void* tree) { return *static_cast<const FormulaTree*>(tree); }

  void run(const List<int>& roots, double scale, const Shape& shape, const Source<T>* leaves, const Source<T>& gradient,
           const Target<T>* targets) const {
    List<int> read;
    Program program = compile(tape_, roots, read);
    for (int t = 0; scale != 1 && t < roots.size(); ++t) {
      const int factor = program.registers++;
      program.steps.push_back({Opcode::Constant, factor, {}, scale});
      program.steps.push_back({Opcode::Multiply, program.registers, {program.results[t], factor, factor}, 0});
      program.results[t] = program.registers++;
    }
    std::array<Source<T>, max_program_sources> sources;
    for (int i = 0; i < read.size(); ++i) sources[i] = read[i] < leaves_ ? leaves[read[i]] : gradient;
    Backend<D>::template interpret<T>(program, shape, std::span(sources).first(read.size()), targets);
  }

  Tape tape_;
  int root_;
  int leaves_;
  std::array<int, max_fused_leaves> adjoints_{};
  std::array<Needs, max_fused_leaves> needs_;
};

/// Makes a formula over `domain` an op, reduced to `result`. A reduction is never stored in low precision, even if it
/// has one term.
template <std::floating_point T, Device D>
Edge make_op(Formula formula, const Shape& domain, Fold fold, const Shape& result) {
  Shape covered;
  for (const Edge& leaf : formula.leaves) covered = broadcast("grad", covered, leaf.shape());
  if (formula.leaves.empty() || covered != domain) formula.leaves.push_back(constant_view<T, D>(domain, 0));
  if (formula.leaves.size() > max_fused_leaves) {
    fail<ValueError>("grad: this derivative of an element-wise expression would read more than ", max_fused_leaves,
                     " tensors; make a part of the expression a Tensor of its own");
  }
  const std::vector<HeldEdge> leaves(formula.leaves.begin(), formula.leaves.end());
  using Tree = FormulaTree<T, D>;
  OwnedTree tree(new Tree(std::move(formula.tape), formula.root, static_cast<int>(leaves.size())),
                 [](const void* self) { delete static_cast<const Tree*>(self); });
  return make_fused<T, D>("grad", Tree::kernels, std::move(tree), leaves, domain, fold, result, nullptr);
}

/// The value of a formula that broadcasts to `shape`.
template <std::floating_point T, Device D>
Edge evaluated(Formula formula, const Shape& shape) {
  if (formula.is_plain() && !formula.leaves.empty() && formula.leaves[0].shape() == shape) return formula.leaves[0];
  return make_op<T, D>(std::move(formula), shape, Fold::None, shape);
}

/// The same values at the start of a buffer, in row-major order and stored as `type`.
template <std::floating_point T, Device D>
Edge dense_as(const Edge& edge, Type type) {
  const bool suits = edge.node->type == type && edge.layout.is_dense() && edge.layout.offset == 0;
  return suits ? with_shape(edge, edge.shape()) : cast_edge<T, D>(edge, type);
}

}  // namespace slimgrad::detail
