#pragma once

// Runs a Program as a loop of `map`. Each step goes over a kibibyte of elements, so choosing it costs little, and the
// registers stay in the first-level cache.

#include <algorithm>
#include <utility>

#include "slimgrad/detail/backend/cpu/map_loop.hpp"
#include "slimgrad/detail/backend/program.hpp"
#include "slimgrad/detail/platform/workspace.hpp"

namespace slimgrad::detail::cpu {

/// What the interpreter takes as its kernel.
struct ProgramCall {
  const Program& program;
  int sources;
};

template <std::floating_point T>
struct InterpreterKey {};

inline namespace SLIMGRAD_BUILD {

template <std::floating_point T>
class Interpreter {
 public:
  static void run(const void* kernel, void* const* operands, const bool* adds, Index count) {
    const auto& [program, sources] = *static_cast<const ProgramCall*>(kernel);
    T* const room =
        reinterpret_cast<T*>(workspace<"registers">(program.registers * (chunk * sizeof(T) + sizeof(Register))));
    auto* const registers = reinterpret_cast<Register*>(room + program.registers * chunk);
    for (Index first = 0; first < count; first += chunk) {
      const Index length = std::min(chunk, count - first);
      for (const ProgramStep& step : program.steps) {
        T* const to = room + step.to * chunk;
        registers[step.to] = {to, -1};
        if (step.code == Opcode::Input) {
          registers[step.to].data = static_cast<const T*>(operands[step.operands[0]]) + first;
        } else if (step.code == Opcode::Constant) {
          V(step.constant).store(to);
          registers[step.to].mask = 0;
        } else {
          loop_of(step.code, std::make_integer_sequence<int, computing_opcodes>())(registers, step.operands, to,
                                                                                   length);
        }
      }
      for (int t = 0; t < program.results.size(); ++t) {
        if (operands[sources + t] == nullptr) continue;
        const Register result = registers[program.results[t]];
        T* const to = static_cast<T*>(operands[sources + t]) + first;
        const bool add = adds[sources + t];
        for (Index i = 0; i < length; i += V::width) put(result.at(i), to, add, i);
      }
    }
  }

  SLIMGRAD_HIDDEN static constexpr MapLoop table{run, Simd<T>::width};

 private:
  using V = Simd<T>;

  static constexpr Index chunk = 1024 / sizeof(T);

  struct Register {
    const T* data;
    Index mask;  // 0 for a constant, which is one packet.

    [[nodiscard]] SLIMGRAD_HOST_FN V at(Index i) const { return V::load(data + (i & mask)); }
  };

  template <Opcode Code>
  [[gnu::flatten]] static void loop(const Register* registers, const int* operands, T* to, Index length) {
    const Register a = registers[operands[0]];
    const Register b = registers[operands[1]];
    const Register c = registers[operands[2]];
    SLIMGRAD_UNROLL(2)
    for (Index i = 0; i < length; i += V::width) perform<Code>(a.at(i), b.at(i), c.at(i)).store(to + i);
  }

  template <int... Codes>
  static auto loop_of(Opcode code, std::integer_sequence<int, Codes...> /*all*/) {
    static constexpr decltype(&loop<Opcode::Copy>) loops[] = {loop<static_cast<Opcode>(Codes)>...};
    return loops[static_cast<int>(code)];
  }
};

template <std::floating_point T>
const MapLoop& fastest_interpreter() {
  return fastest<InterpreterKey<T>, &Interpreter<T>::table>();
}

}  // namespace SLIMGRAD_BUILD
}  // namespace slimgrad::detail::cpu
