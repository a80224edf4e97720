#pragma once

#include <filesystem>
#include <optional>

#include "slimgrad/lm/detail/export/exporter.hpp"
#include "slimgrad/lm/model.hpp"

namespace slimgrad::lm {

struct SaveOptions {
  bool merge = false;  ///< A folder gets the whole model with its adapters added in, and not the adapters alone.
  std::optional<Format> quantize = std::nullopt;  ///< For the matrices of a GGUF file.
};

/// Writes the model with its tokenizer, and leaves it as it is. A path that ends in `.gguf` gives a file for llama.cpp,
/// with any adapters merged. Any other gives a folder: for PEFT if the model has adapters, and otherwise for
/// transformers.
template <Real T, Device D>
void save(const Model<T, D>& model, const std::filesystem::path& path, const SaveOptions& options = {}) {
  detail::Exporter exporter(inside(model));
  if (detail::names_gguf(path) && path.extension() != ".gguf")
    detail::fail<ValueError>("save: write the ending of '", path.string(), "' as .gguf");
  if (detail::names_gguf(path)) return exporter.write_gguf(path, options.quantize);
  if (options.quantize)
    detail::fail<ValueError>("save: only a GGUF file can be quantised, so the path must end in .gguf");
  inside(model).adapters && !options.merge ? exporter.write_adapter(path) : exporter.write_folder(path);
}

}  // namespace slimgrad::lm
