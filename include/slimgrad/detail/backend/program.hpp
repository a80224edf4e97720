#pragma once

// Element-wise kernels that are put together at run time, as those of `sg::grad` are. Each device has an interpreter.

#include <cstdint>

#include "slimgrad/detail/backend/lane.hpp"
#include "slimgrad/detail/core/list.hpp"

namespace slimgrad::detail {

/// A comparison gives 1 or 0.
enum class Opcode : std::uint8_t {
  Copy,
  Negate,
  Add,
  Subtract,
  Multiply,
  Divide,
  Fma,
  Scale,  // a * b, but 0 where a is 0.
  Gate,   // a * b, but 0 where either is 0.
  Equal,
  Less,
  LessEqual,
  Where,
  Min,
  Max,
  Abs,
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tanh,
  Erf,
  Pow,
  // These compute nothing.
  Input,
  Constant,
  Call,
};

inline constexpr int computing_opcodes = static_cast<int>(Opcode::Input);

template <Opcode Code, Lane V>
SLIMGRAD_FN V perform(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) {
  if constexpr (Code == Opcode::Negate) return -a;
  if constexpr (Code == Opcode::Add) return a + b;
  if constexpr (Code == Opcode::Subtract) return a - b;
  if constexpr (Code == Opcode::Multiply) return a * b;
  if constexpr (Code == Opcode::Divide) return a / b;
  if constexpr (Code == Opcode::Fma) return fma(a, b, c);
  if constexpr (Code == Opcode::Scale) return scale_or_zero(a, b);
  if constexpr (Code == Opcode::Gate) return gate_product(a, b);
  if constexpr (Code == Opcode::Equal) return where(a == b, V(1), V(0));
  if constexpr (Code == Opcode::Less) return where(a < b, V(1), V(0));
  if constexpr (Code == Opcode::LessEqual) return where(a <= b, V(1), V(0));
  if constexpr (Code == Opcode::Where) return where(a == V(0), c, b);
  if constexpr (Code == Opcode::Min) return min(a, b);
  if constexpr (Code == Opcode::Max) return max(a, b);
  if constexpr (Code == Opcode::Abs) return abs(a);
  if constexpr (Code == Opcode::Sqrt) return sqrt(a);
  if constexpr (Code == Opcode::Exp) return exp(a);
  if constexpr (Code == Opcode::Expm1) return expm1(a);
  if constexpr (Code == Opcode::Log) return log(a);
  if constexpr (Code == Opcode::Log1p) return log1p(a);
  if constexpr (Code == Opcode::Sin) return sin(a);
  if constexpr (Code == Opcode::Cos) return cos(a);
  if constexpr (Code == Opcode::Tanh) return tanh(a);
  if constexpr (Code == Opcode::Erf) return erf(a);
  if constexpr (Code == Opcode::Pow) return pow(a, b);
  if constexpr (Code == Opcode::Copy) return a;
}

/// Sets the register `to`, which is none of its operands. For an Input, the first operand is the position of a source.
struct ProgramStep {
  Opcode code;
  int to;
  int operands[3];
  double constant;
};

/// The most sources that a program reads.
inline constexpr int max_program_sources = 16;

struct Program {
  List<ProgramStep> steps;
  List<int> results;  // The register of each target. None is that of an Input.
  int registers = 0;
};

}  // namespace slimgrad::detail
