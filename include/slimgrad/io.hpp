#pragma once

// Weights and checkpoints in the safetensors and GGUF formats. Only this header needs nlohmann/json.

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "slimgrad/detail/io/entry_points.hpp"
#include "slimgrad/slimgrad.hpp"

// slimgrad::compiled holds the code of these headers if nlohmann/json was found when it was built.
#ifndef SLIMGRAD_COMPILED_IO
#include "slimgrad/detail/io/load.hpp"
#include "slimgrad/detail/io/load_checkpoint.hpp"
#include "slimgrad/detail/io/save.hpp"
#include "slimgrad/detail/io/save_checkpoint.hpp"
#else
SLIMGRAD_ENTRY(slimgrad::detail::load_weights<>);
SLIMGRAD_ENTRY(slimgrad::detail::read_tensor<>);
SLIMGRAD_ENTRY(slimgrad::detail::read_metadata<>);
SLIMGRAD_ENTRY(slimgrad::detail::read_shapes<>);
SLIMGRAD_ENTRY(slimgrad::detail::save_weights<>);
SLIMGRAD_ENTRY(slimgrad::detail::load_checkpoint<>);
SLIMGRAD_ENTRY(slimgrad::detail::save_checkpoint<>);
#endif

namespace slimgrad::io {

/// Loads the model's weights and running statistics from a GGUF or safetensors file, an index of shards, or a folder
/// that has one of the last two. Names and shapes must match unless the options say otherwise. Every check runs before
/// the model changes.
template <Module M>
LoadReport load(const M& model, const std::filesystem::path& path, const LoadOptions& options = {}) {
  return detail::load_weights(detail::all_fields(model), path, options);
}

/// Reads one tensor by name from any path that `load` accepts, and converts it to T.
template <Element T = float, Device D = Cpu>
Tensor<T, D> read(const std::filesystem::path& path, const std::string& name) {
  return detail::Access::make<Tensor<T, D>>(
      detail::read_tensor(path, name, detail::type_of<T>, detail::device_info<D>));
}

/// Reads the metadata of any path that `load` accepts.
template <detail::OnDemand Demand = detail::OnDemand{}>
Metadata read_metadata(const std::filesystem::path& path) {
  return detail::read_metadata<Demand>(path);
}

/// The names and shapes of the tensors of any path that `load` accepts.
template <detail::OnDemand Demand = detail::OnDemand{}>
std::map<std::string, Shape> read_shapes(const std::filesystem::path& path) {
  return detail::read_shapes<Demand>(path);
}

/// Writes the model's weights and running statistics, a tied weight under its first name. A path that ends in `.gguf`
/// gives GGUF, in which quantised weights stay so, and any other gives safetensors. An existing file stays intact until
/// the new one is complete.
template <Module M>
void save(const M& model, const std::filesystem::path& path, const SaveOptions& options = {}) {
  detail::save_weights(detail::all_fields(model), path, options);
}

/// Writes all that is needed to resume training: weights, running statistics, optimizer state, stored gradients, the
/// calling thread's random state, and strings of your own. Of a frozen weight that is still as it was loaded, it writes
/// only where that is, and a digest. After data-parallel training every rank must call it, and rank 0 writes.
template <Module M>
void save_checkpoint(const M& model, const std::filesystem::path& path,
                     const std::map<std::string, std::string>& strings = {}, const CheckpointOptions& options = {}) {
  detail::save_checkpoint(detail::all_fields(model), path, strings, options);
}

/// Restores all that `save_checkpoint` wrote, and returns the strings.
template <Module M>
std::map<std::string, std::string> load_checkpoint(const M& model, const std::filesystem::path& path) {
  return detail::load_checkpoint(detail::all_fields(model), path);
}

/// Restores a checkpoint on one rank of a DataParallel policy, reading only that rank's shard of the optimizer state.
template <Module M, detail::ErasesItself Policy>
std::map<std::string, std::string> load_checkpoint(const M& model, const std::filesystem::path& path,
                                                   const Policy& policy) {
  const auto erased = detail::Access::erased(policy);
  return detail::load_checkpoint(detail::all_fields(model), path, &erased.collectives.group, &erased);
}

}  // namespace slimgrad::io
