#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "slimgrad/lm/detail/model/loaded.hpp"

namespace slimgrad::lm {

/// A causal language model. It is a module whose fields have transformers' names, and it starts in evaluation mode.
template <Real T = float, Device D = Cpu>
class Model {
 public:
  /// See `load`.
  explicit Model(std::unique_ptr<detail::Loaded<T, D>> loaded) : loaded_(std::move(loaded)) {}

  /// Throws FileError if the model's files have none.
  [[nodiscard]] const Tokenizer& tokenizer() const { return loaded_->tokenizer(); }

  /// The most tokens that a sequence may have.
  [[nodiscard]] Index context() const { return loaded_->source.config.context; }
  [[nodiscard]] Index vocabulary() const { return loaded_->source.config.vocabulary; }

  /// -> [rows, length, vocabulary]
  [[nodiscard]] Tensor<T, D> logits(const Batch& batch) const { return loaded_->ready().logits(batch); }

  /// The mean cross-entropy over the tokens that count.
  [[nodiscard]] Tensor<T, D> loss(const Batch& batch) const { return loaded_->ready().loss(batch); }

  /// Adds the adapters to the weights, and drops them.
  void merge() { loaded_->merge(); }

  void fields(detail::Visitor auto&& visit) { visit("", loaded_->ready()); }

 private:
  friend detail::Loaded<T, D>& inside(const Model& self) { return *self.loaded_; }

  std::unique_ptr<detail::Loaded<T, D>> loaded_;
};

/// Opens a transformers folder, a PEFT adapter's folder, a GGUF file, or a model in the Hugging Face cache by its name.
/// The files are checked now, and the weights are read when they are first needed.
template <Real T = float, Device D = Cpu>
Model<T, D> load(const std::filesystem::path& path, const LoadOptions& options = {}) {
  auto loaded = std::make_unique<detail::Loaded<T, D>>(detail::Source(path, options.base), options);
  loaded->check();
  return Model<T, D>(std::move(loaded));
}

}  // namespace slimgrad::lm
