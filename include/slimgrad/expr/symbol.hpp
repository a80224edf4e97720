#pragma once

// A Lane that computes nothing, and writes what is done with it on a tape. Running an expression's `value` and `slope`
// on it gives their formulas, which `sg::grad` can differentiate any number of times.

#include <bit>
#include <concepts>
#include <cstdint>

#include "slimgrad/detail/backend/program.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad::detail {

/// Formulas as a list in which each entry comes after its operands.
struct Tape {
  /// An Input has its position in `constant`. A Call is the value of its one operand, with slopes of its own.
  struct Entry {
    Opcode code;
    int operands[3] = {-1, -1, -1};
    double constant = 0;
    int first_slope = 0;
    int slope_count = 0;
  };

  /// The derivative of a Call for one argument. It may depend on the Call itself.
  struct Slope {
    int argument;
    int slope;
    bool selects;
  };

  List<Entry> entries;
  List<Slope> slopes;

  /// The tape that Symbols write on.
  static Tape*& current() { return thread_wide<"tape", Tape*>(); }

  /// Returns the entry's position, or that of an equal one not far back.
  [[gnu::noinline]] int add(const Entry& entry) {
    const auto bits = std::bit_cast<std::uint64_t>(entry.constant);
    for (int i = entries.size() - 1; entry.code != Opcode::Call && i >= 0 && i >= entries.size() - 256; --i) {
      const Entry& other = entries[i];
      if (other.code == entry.code && other.operands[0] == entry.operands[0] &&
          other.operands[1] == entry.operands[1] && other.operands[2] == entry.operands[2] &&
          std::bit_cast<std::uint64_t>(other.constant) == bits)
        return i;
    }
    entries.push_back(entry);
    return entries.size() - 1;
  }

  /// All the slopes of one Call must be added together.
  [[gnu::noinline]] void add_slope(int call, const Slope& slope) {
    if (entries[slope.argument].code == Opcode::Constant) return;
    if (entries[call].slope_count++ == 0) entries[call].first_slope = slopes.size();
    slopes.push_back(slope);
  }
};

struct Symbol {
  /// The id of a Symbol that is 1 or 0.
  struct Mask {
    int id;

    SLIMGRAD_ANY_DEVICE friend Mask operator&&(Mask a, Mask b) { return {record(Opcode::Min, at(a.id), at(b.id)).id}; }
    SLIMGRAD_ANY_DEVICE friend Mask operator||(Mask a, Mask b) { return {record(Opcode::Max, at(a.id), at(b.id)).id}; }
    SLIMGRAD_ANY_DEVICE friend Mask operator!(Mask a) { return {record(Opcode::Equal, at(a.id), Symbol(0)).id}; }
  };

  int id = -1;

  Symbol() = default;

  template <Number N>
  SLIMGRAD_ANY_DEVICE Symbol(N value) : id(constant(static_cast<double>(value))) {}

  SLIMGRAD_ANY_DEVICE static Symbol at(int position) {
    Symbol symbol;
    symbol.id = position;
    return symbol;
  }

  /// Like a packet, a Symbol that was given no value is 0.
  [[nodiscard]] SLIMGRAD_ANY_DEVICE int position() const { return id >= 0 ? id : constant(0); }

  template <std::same_as<Symbol>... Operands>
  [[gnu::noinline]] SLIMGRAD_ANY_DEVICE static Symbol record(Opcode code, Operands... operands) {
    Tape::Entry entry{code};
    int* next = entry.operands;
    ((*next++ = operands.position()), ...);
    return at(write(entry));
  }

  SLIMGRAD_ANY_DEVICE friend Symbol operator+(Symbol a, Symbol b) { return record(Opcode::Add, a, b); }
  SLIMGRAD_ANY_DEVICE friend Symbol operator-(Symbol a, Symbol b) { return record(Opcode::Subtract, a, b); }
  SLIMGRAD_ANY_DEVICE friend Symbol operator*(Symbol a, Symbol b) { return record(Opcode::Multiply, a, b); }
  SLIMGRAD_ANY_DEVICE friend Symbol operator/(Symbol a, Symbol b) { return record(Opcode::Divide, a, b); }
  SLIMGRAD_ANY_DEVICE friend Symbol operator-(Symbol a) { return record(Opcode::Negate, a); }
  SLIMGRAD_ANY_DEVICE friend Symbol& operator+=(Symbol& a, Symbol b) { return a = a + b; }
  SLIMGRAD_ANY_DEVICE friend Symbol& operator-=(Symbol& a, Symbol b) { return a = a - b; }
  SLIMGRAD_ANY_DEVICE friend Symbol& operator*=(Symbol& a, Symbol b) { return a = a * b; }
  SLIMGRAD_ANY_DEVICE friend Symbol& operator/=(Symbol& a, Symbol b) { return a = a / b; }

  SLIMGRAD_ANY_DEVICE friend Mask operator==(Symbol a, Symbol b) { return {record(Opcode::Equal, a, b).id}; }
  SLIMGRAD_ANY_DEVICE friend Mask operator!=(Symbol a, Symbol b) { return !(a == b); }
  SLIMGRAD_ANY_DEVICE friend Mask operator<(Symbol a, Symbol b) { return {record(Opcode::Less, a, b).id}; }
  SLIMGRAD_ANY_DEVICE friend Mask operator<=(Symbol a, Symbol b) { return {record(Opcode::LessEqual, a, b).id}; }
  SLIMGRAD_ANY_DEVICE friend Mask operator>(Symbol a, Symbol b) { return b < a; }
  SLIMGRAD_ANY_DEVICE friend Mask operator>=(Symbol a, Symbol b) { return b <= a; }

  SLIMGRAD_ANY_DEVICE friend Symbol where(Mask mask, Symbol a, Symbol b) {
    return record(Opcode::Where, at(mask.id), a, b);
  }
  SLIMGRAD_ANY_DEVICE friend Symbol fma(Symbol a, Symbol b, Symbol c) { return record(Opcode::Fma, a, b, c); }
  SLIMGRAD_ANY_DEVICE friend Symbol min(Symbol a, Symbol b) { return record(Opcode::Min, a, b); }
  SLIMGRAD_ANY_DEVICE friend Symbol max(Symbol a, Symbol b) { return record(Opcode::Max, a, b); }
  SLIMGRAD_ANY_DEVICE friend Symbol pow(Symbol a, Symbol b) { return record(Opcode::Pow, a, b); }
  SLIMGRAD_ANY_DEVICE friend Symbol abs(Symbol x) { return record(Opcode::Abs, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol sqrt(Symbol x) { return record(Opcode::Sqrt, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol exp(Symbol x) { return record(Opcode::Exp, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol expm1(Symbol x) { return record(Opcode::Expm1, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol log(Symbol x) { return record(Opcode::Log, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol log1p(Symbol x) { return record(Opcode::Log1p, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol sin(Symbol x) { return record(Opcode::Sin, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol cos(Symbol x) { return record(Opcode::Cos, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol tanh(Symbol x) { return record(Opcode::Tanh, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol erf(Symbol x) { return record(Opcode::Erf, x); }

  // Spelled out with `where`, these two would have no derivative where a factor is 0.
  SLIMGRAD_ANY_DEVICE friend Symbol scale_or_zero(Symbol factor, Symbol x) { return record(Opcode::Scale, factor, x); }
  SLIMGRAD_ANY_DEVICE friend Symbol gate_product(Symbol a, Symbol b) { return record(Opcode::Gate, a, b); }

 private:
  /// Symbols exist only on the host, but nvcc compiles an expression's functions for the GPU with every Lane.
  SLIMGRAD_ANY_DEVICE static int write([[maybe_unused]] const Tape::Entry& entry) {
#ifdef __CUDA_ARCH__
    return 0;
#else
    return Tape::current()->add(entry);
#endif
  }

  [[gnu::noinline]] SLIMGRAD_ANY_DEVICE static int constant(double value) {
    return write({.code = Opcode::Constant, .constant = value});
  }
};

}  // namespace slimgrad::detail
