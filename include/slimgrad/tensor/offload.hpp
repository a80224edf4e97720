#pragma once

#include <memory>
#include <string>

#include "slimgrad/detail/exec/offload_fields.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {

/// From now on the model's weights and optimizer state live in a working file in `folder`, and each step brings in only
/// the pieces that it is working on. It may come before `io::load`. The file has no name, and goes with the model.
template <Module M>
void offload(const M& model, const std::string& folder) {
  detail::offload_fields(detail::all_fields(model), {.file = std::make_shared<detail::WorkingFile>(folder)});
}

/// The same for a model on the GPU, in pinned host memory. It leaves parameters on the CPU as they are.
template <Module M>
void offload(const M& model) {
  detail::offload_fields(detail::all_fields(model), {.file = nullptr, .pinned = true});
}

}  // namespace slimgrad
