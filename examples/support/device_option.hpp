#pragma once

#include <concepts>
#include <slimgrad/slimgrad.hpp>
#include <stdexcept>
#include <string>

#include "support/command_line.hpp"

namespace examples {

inline Option device_option() { return {"--device", "cpu", "cpu, cuda, or cuda:N for one of several GPUs"}; }

/// Calls `program(D{})` for the device that --device names.
template <std::invocable<slimgrad::Cpu> Program>
void on_device(const Options& options, Program program) {
  const std::string& name = options.text("--device");
  if (name == "cpu") return program(slimgrad::Cpu{});
  const bool numbered = name.size() == 6 && name.starts_with("cuda:") && name[5] >= '0' && name[5] <= '9';
  if (name != "cuda" && !numbered) {
    throw std::invalid_argument("--device is '" + name + "' but must be cpu, cuda, or cuda:0 to cuda:9");
  }
#ifdef SLIMGRAD_CUDA
  if (numbered) slimgrad::set_gpu(name[5] - '0');
  program(slimgrad::Cuda{});
#else
  throw std::invalid_argument("this program was built without nvcc; for --device cuda, build with the cuda preset");
#endif
}

}  // namespace examples
