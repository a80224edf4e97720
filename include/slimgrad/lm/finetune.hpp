#pragma once

#include <cstddef>
#include <filesystem>

#include "slimgrad/lm/detail/train/trainer.hpp"

namespace slimgrad::lm {

/// Trains the model's adapters, or all its weights, in the fastest way that fits `options.memory`. If none does, it
/// throws OutOfMemory at once, with the `smallest_budget` that would. Each call starts with new optimizer state.
template <Real T, Device D>
FinetuneResult finetune(Model<T, D>& model, const Dataset& data, const FinetuneOptions& options = {}) {
  const detail::Alone alone;
  return detail::Trainer(model, data, options, alone).run();
}

/// The same on every rank of an MpiCommunicator or an NcclCommunicator, which share out the rows of each batch.
template <Real T, Device D, detail::RankGroup Ranks>
FinetuneResult finetune(Model<T, D>& model, const Dataset& data, const FinetuneOptions& options, const Ranks& ranks) {
  return detail::Trainer(model, data, options, ranks).run();
}

/// What `finetune` would choose for the model at `path`, of which only config.json has to be there.
template <Real T = float, Device D = Cpu>
Strategy plan(const std::filesystem::path& path, const LoadOptions& loading, const FinetuneOptions& options) {
  detail::Loaded<T, D> model(detail::Source(path, loading.base), loading);
  const std::size_t for_tokenizer = (std::size_t{2} << 20) + 160 * model.source.config.vocabulary;
  const detail::Alone alone;
  const FinetuneOptions valid = detail::checked(options, model.source.config.context);
  return detail::StrategyChooser(model, valid, alone, detail::scratch_folder(loading.scratch), for_tokenizer).choose();
}

}  // namespace slimgrad::lm
