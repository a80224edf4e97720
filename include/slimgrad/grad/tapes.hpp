#pragma once

// What `grad` does with a Tape: it copies, differentiates and compiles the formulas on it.

#include <algorithm>
#include <span>
#include <utility>

#include "slimgrad/expr/math.hpp"
#include "slimgrad/expr/select.hpp"
#include "slimgrad/expr/symbol.hpp"

namespace slimgrad::detail {

/// Has Symbols write on a tape for one scope.
class TapeScope {
 public:
  explicit TapeScope(Tape& tape) : outer_(std::exchange(current_, &tape)) {}
  TapeScope(const TapeScope&) = delete;
  TapeScope& operator=(const TapeScope&) = delete;
  ~TapeScope() { current_ = outer_; }

 private:
  Tape*& current_ = Tape::current();
  Tape* outer_;
};

inline Symbol input_symbol(int position) {
  return Symbol::at(Tape::current()->add({.code = Opcode::Input, .constant = static_cast<double>(position)}));
}

inline int position_of(const Tape::Entry& input) { return static_cast<int>(input.constant); }

inline std::span<const Tape::Slope> slopes_of(const Tape& tape, const Tape::Entry& call) {
  return {tape.slopes.begin() + call.first_slope, static_cast<std::size_t>(call.slope_count)};
}

/// Copies a formula, with its slopes, to the current tape. `stand_in` gives the Symbol for each Input, and for the
/// entry `known` if there is one.
inline Symbol copy_formula(const Tape& from, int root, FunctionRef<Symbol(int id)> stand_in, int known = -1) {
  constexpr int unused = -2;
  List<int> copies(from.entries.size(), unused);
  List<int> waiting;
  const auto reach = [&](int id) {
    if (id >= 0 && std::exchange(copies[id], -1) == unused && id != known) waiting.push_back(id);
  };
  for (reach(root); !waiting.empty();) {
    const Tape::Entry& entry = from.entries[waiting.pop_back()];
    for (const int operand : entry.operands) reach(operand);
    for (const Tape::Slope& slope : slopes_of(from, entry)) {
      reach(slope.argument);
      reach(slope.slope);
    }
  }
  Tape& to = *Tape::current();
  for (int id = 0; id < copies.size(); ++id) {
    if (copies[id] == unused) continue;
    Tape::Entry entry{.code = from.entries[id].code, .constant = from.entries[id].constant};
    if (entry.code == Opcode::Input || id == known) {
      copies[id] = stand_in(id).id;
      continue;
    }
    for (int i = 0; i < 3 && from.entries[id].operands[i] >= 0; ++i)
      entry.operands[i] = copies[from.entries[id].operands[i]];
    copies[id] = to.add(entry);
    if (entry.code == Opcode::Call) waiting.push_back(id);
  }
  for (const int call : waiting) {
    for (const Tape::Slope& slope : slopes_of(from, from.entries[call]))
      to.add_slope(copies[call], {copies[slope.argument], copies[slope.slope], slope.selects});
  }
  return Symbol::at(copies[root]);
}

/// Reverse-mode differentiation on the current tape. Signs move outwards, where most end in a subtraction.
class Adjoints {
 public:
  /// Adds the gradient of each entry that `root` depends on, given `seed` as its own.
  Adjoints(Symbol root, Symbol seed) : adjoints_(root.id + 1) {
    adjoints_[root.id] = seed;
    for (int id = root.id; id >= 0; --id) {
      if (adjoints_[id].id >= 0) pass_back(id, adjoints_[id]);
    }
  }

  /// Its id is -1 if no gradient reaches `x`.
  [[nodiscard]] Symbol of(Symbol x) const { return x.id < adjoints_.size() ? adjoints_[x.id] : Symbol(); }

 private:
  void add(Symbol to, Symbol term) {
    if (tape_.entries[to.id].code == Opcode::Constant) return;
    Symbol& sum = adjoints_[to.id];
    sum = sum.id < 0 ? term : plus(sum, term);
  }

  [[nodiscard]] bool is_negated(Symbol x) const { return tape_.entries[x.id].code == Opcode::Negate; }
  [[nodiscard]] Symbol minus(Symbol x) const {
    return is_negated(x) ? Symbol::at(tape_.entries[x.id].operands[0]) : -x;
  }

  [[nodiscard]] Symbol plus(Symbol a, Symbol b) const {
    if (is_negated(a)) return is_negated(b) ? -(minus(a) + minus(b)) : b - minus(a);
    return is_negated(b) ? a - minus(b) : a + b;
  }

  /// As in an expression's own backward kernel, a gradient of 0 stays 0 whatever the slope.
  [[nodiscard]] Symbol times(Symbol gradient, Symbol slope, bool selects) const {
    const auto is_number = [&](Symbol x, double number) {
      return tape_.entries[x.id].code == Opcode::Constant && tape_.entries[x.id].constant == number;
    };
    const bool negates = is_negated(gradient) != (is_negated(slope) || is_number(slope, -1));
    if (is_negated(gradient)) gradient = minus(gradient);
    if (is_negated(slope)) slope = minus(slope);
    const Symbol product = is_number(slope, 1) || is_number(slope, -1) ? gradient
                           : is_number(gradient, 1)                    ? slope
                           : selects                                   ? gate_product(gradient, slope)
                                                                       : scale_or_zero(gradient, slope);
    return negates ? minus(product) : product;
  }

  void pass_back(int id, Symbol gradient) {
    const Tape::Entry entry = tape_.entries[id];
    const Symbol y = Symbol::at(id);
    const Symbol a = Symbol::at(entry.operands[0]);
    const Symbol b = Symbol::at(entry.operands[1]);
    const Symbol c = Symbol::at(entry.operands[2]);
    const auto chain = [&](Symbol to, Symbol slope, bool selects = false) {
      if (tape_.entries[to.id].code != Opcode::Constant) add(to, times(gradient, slope, selects));
    };
    const auto chain_both = [&](const Lanes<Symbol, 2>& slopes, bool first_selects = false, bool selects = false) {
      chain(a, slopes[0], first_selects);
      chain(b, slopes[1], selects);
    };
    switch (entry.code) {
      case Opcode::Negate:
        return add(a, minus(gradient));
      case Opcode::Add:
        add(a, gradient);
        return add(b, gradient);
      case Opcode::Subtract:
        add(a, gradient);
        return add(b, minus(gradient));
      case Opcode::Fma:
        add(c, gradient);
        return chain_both({b, a});
      case Opcode::Multiply:
      case Opcode::Scale:
      case Opcode::Gate:
        return chain_both({b, a}, entry.code == Opcode::Gate, entry.code != Opcode::Multiply);
      case Opcode::Divide:
        return chain_both({1 / b, -y / b});
      case Opcode::Where:
        add(b, where(Symbol::Mask{a.id}, gradient, 0));
        return add(c, where(Symbol::Mask{a.id}, 0, gradient));
      case Opcode::Min:
        return chain_both(Minimum{}.slopes(a, b, y), true, true);
      case Opcode::Max:
        return chain_both(Maximum{}.slopes(a, b, y), true, true);
      case Opcode::Pow:
        return chain_both(Power{}.slopes(a, b, y));
      case Opcode::Abs:
        return chain(a, Abs{}.slope(a, y));
      case Opcode::Sqrt:
        return chain(a, Sqrt{}.slope(a, y));
      case Opcode::Exp:
        return chain(a, y);
      case Opcode::Expm1:
        return chain(a, exp(a));
      case Opcode::Log:
        return chain(a, Log{}.slope(a, y));
      case Opcode::Log1p:
        return chain(a, Log1p{}.slope(a, y));
      case Opcode::Sin:
        return chain(a, Sin{}.slope(a, y));
      case Opcode::Cos:
        return chain(a, Cos{}.slope(a, y));
      case Opcode::Tanh:
        return chain(a, Tanh{}.slope(a, y));
      case Opcode::Erf:
        return chain(a, Erf{}.slope(a, y));
      case Opcode::Call:
        for (const Tape::Slope& slope : slopes_of(tape_, entry))
          chain(Symbol::at(slope.argument), Symbol::at(slope.slope), slope.selects);
        return;
      default:
        return;
    }
  }

  const Tape& tape_ = *Tape::current();
  List<Symbol> adjoints_;
};

/// The program that computes `roots`. It lists the positions of the Inputs that it reads in `sources`.
inline Program compile(const Tape& tape, const List<int>& roots, List<int>& sources) {
  const auto value_of = [&](int id) {
    while (tape.entries[id].code == Opcode::Call) id = tape.entries[id].operands[0];
    return id;
  };
  List<int> last_reader(tape.entries.size(), -1);
  for (const int root : roots) last_reader[value_of(root)] = tape.entries.size();
  for (int id = tape.entries.size() - 1; id >= 0; --id) {
    for (const int operand : tape.entries[id].operands) {
      if (operand >= 0 && last_reader[id] >= 0)
        last_reader[value_of(operand)] = std::max(last_reader[value_of(operand)], id);
    }
  }
  Program program;
  List<int> registers(tape.entries.size());
  List<int> spare;
  for (int id = 0; id < tape.entries.size(); ++id) {
    if (last_reader[id] < 0) continue;
    const Tape::Entry& entry = tape.entries[id];
    registers[id] = spare.empty() ? program.registers++ : spare.pop_back();
    ProgramStep& step = program.steps.push_back({entry.code, registers[id], {sources.size(), 0, 0}, entry.constant});
    if (entry.code == Opcode::Input) sources.push_back(position_of(entry));
    for (int i = 0; i < 3 && entry.operands[0] >= 0; ++i) {
      const int operand = value_of(entry.operands[entry.operands[i] >= 0 ? i : 0]);
      step.operands[i] = registers[operand];
      if (last_reader[operand] != id) continue;
      last_reader[operand] = -1;
      spare.push_back(registers[operand]);
    }
  }
  // An Input is read in place, where an earlier target may be written.
  for (const int root : roots) {
    const int held = registers[value_of(root)];
    const bool is_input = tape.entries[value_of(root)].code == Opcode::Input;
    if (is_input) program.steps.push_back({Opcode::Copy, program.registers, {held, held, held}, 0});
    program.results.push_back(is_input ? program.registers++ : held);
  }
  return program;
}

}  // namespace slimgrad::detail
