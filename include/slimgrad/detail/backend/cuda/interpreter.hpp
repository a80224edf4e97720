#pragma once

// Runs a Program as a kernel of `map`. All threads take the same steps, and keep the registers in local memory.

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "slimgrad/detail/backend/cuda/map.hpp"
#include "slimgrad/detail/backend/cuda/memory.hpp"
#include "slimgrad/detail/backend/program.hpp"

namespace slimgrad::detail::cuda {

/// The driver sets local memory aside for every thread that could run.
inline constexpr int most_registers = 256;

struct Interpreter {
  const ProgramStep* steps;
  int count;
  int result;

  template <Lane V, std::same_as<V>... Rest>
  SLIMGRAD_FN V operator()(V first, Rest... rest) const {
    const V sources[] = {first, rest...};
    return run(sources, std::make_integer_sequence<int, computing_opcodes>());
  }

  template <Lane V, int... Codes>
  [[gnu::noinline]] __host__ __device__ V run(const V* sources, std::integer_sequence<int, Codes...> /*all*/) const {
    V registers[most_registers];
    for (int i = 0; i < count; ++i) {
      const ProgramStep step = steps[i];
      V& to = registers[step.to];
      if (step.code == Opcode::Input) {
        to = sources[step.operands[0]];
      } else if (step.code == Opcode::Constant) {
        to = V(step.constant);
      } else {
        const V a = registers[step.operands[0]];
        const V b = registers[step.operands[1]];
        const V c = registers[step.operands[2]];
        ((static_cast<int>(step.code) == Codes ? void(to = perform<static_cast<Opcode>(Codes)>(a, b, c)) : void()),
         ...);
      }
    }
    return registers[result];
  }
};

/// The steps go to the GPU for this one call. Like a kernel's code, they are not counted as tensor memory.
template <std::floating_point T>
void interpret(const Program& program, const Shape& shape, std::span<const Source<T>> sources,
               const Target<T>& target) {
  if (program.registers > most_registers) {
    fail<ValueError>("grad: the derivative of an element-wise expression has ", program.registers,
                     " values in use at once, but the most on the GPU is ", most_registers,
                     "; make a part of the expression a Tensor of its own");
  }
  const std::size_t bytes = program.steps.size() * sizeof(ProgramStep);
  const auto free = [bytes](void* data) { release(data, bytes); };
  const std::unique_ptr<void, decltype(free)> steps(allocate(bytes), free);
  if (!steps) fail<OutOfMemory>("out of memory: the GPU refused ", Bytes{bytes}, " for the steps of a derivative");
  upload(program.steps.begin(), steps.get(), bytes);
  Source<T> all[max_program_sources];
  std::copy(sources.begin(), sources.end(), all);
  map<max_program_sources, 1>(
      Interpreter{static_cast<const ProgramStep*>(steps.get()), program.steps.size(), program.results[0]}, shape, all,
      &target);
}

}  // namespace slimgrad::detail::cuda
