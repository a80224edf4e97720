#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/export/folder.hpp"
#include "slimgrad/lm/detail/gguf/write_config.hpp"
#include "slimgrad/lm/detail/gguf/write_tokenizer.hpp"
#include "slimgrad/lm/detail/model/loaded.hpp"
#include "slimgrad/lm/detail/text/prompt.hpp"

namespace slimgrad::lm::detail {

/// Writes a model in the forms that other programs load. The model does not change: whatever has to is first copied to
/// a working file, so an export takes little memory.
template <Real T, Device D>
class Exporter {
 public:
  explicit Exporter(Loaded<T, D>& model) : model_(model), source_(model.source) {}

  void write_adapter(const Path& folder) {
    check_export_folder(folder, source_, true);
    Decoder<T, D>& decoder = model_.ready();
    make_folder(folder);
    Parts parts;
    io::SaveOptions options;
    for (auto [name, parameter] : named_parameters(decoder)) {
      const bool is_adapter = name.find(".lora_") != std::string::npos;
      const std::size_t last = name.rfind('.');
      if (!is_adapter && !model_.adapters.whole.contains(name)) continue;
      if (decoder.config.rope.interleaved && is_rotated(name) && name.ends_with("lora_B.weight"))
        parameter = Parameter<T, D>(reordered_pairs(parameter.template as<T, D>(), decoder.config, false));
      if (!is_adapter && model_.adapters.layers.contains(name.substr(0, last))) name.insert(last, ".base_layer");
      for (const auto& [stored, own] : embedding_adapter_names(decoder.config)) {
        if (name == own) options.transpose.push_back(last_part(name = stored));
      }
      if (source_.is_nested && name.starts_with("model.")) name.insert(6, "language_model.");
      parts.all.emplace_back("base_model.model." + name, parameter);
    }
    Json config = model_.adapters.json;
    config["base_model_name_or_path"] = source_.name;
    if (source_.has_relative_name)
      options.metadata[base_path_key] = std::filesystem::relative(source_.base, folder).string();
    io::save(parts, folder / "adapter_model.safetensors", options);
    write_tokenizer_files(folder, source_);
    write_json(folder / "adapter_config.json", config);
  }

  void write_folder(const Path& folder) {
    check_export_folder(folder, source_, false);
    make_folder(folder);
    const Config stored = read_config(source_.json, source_.name);
    Decoder<T, D>& decoder = model_.adapters || source_.is_gguf ? merged_copy(folder) : model_.ready();
    if (decoder.config.rope.interleaved) reorder(decoder, false);
    Parts parts{named_parameters(decoder)};
    for (auto& [name, parameter] : parts.all) {
      if (name.ends_with("norm.weight") && stored.norm_offset != decoder.config.norm_offset)
        parameter = Parameter<T, D>(parameter.template as<T, D>() - stored.norm_offset);
      if (name.ends_with("shared_expert_gate.weight"))
        parameter = Parameter<T, D>(reshape(parameter.template as<T, D>(), {1, -1}));
    }
    io::SaveOptions options;
    if (stored.is_gpt2) options.transpose = gpt2_transposed_weights();
    if (!decoder.config.fuses_expert_gate) options.stack = {"experts"};
    io::save(parts, folder / "model.safetensors", options);

    write_tokenizer_files(folder, source_);
    if (exists_at(source_.base / "generation_config.json"))
      write_file(folder / "generation_config.json", read_file(source_.base / "generation_config.json"));
    Json config = source_.json;
    config["architectures"] = Json::array({family_of({config, source_.name}).model_class});
    config["tie_word_embeddings"] = decoder.config.tied;
    config["dtype"] = config["torch_dtype"] = std::same_as<T, bfloat16> ? "bfloat16"
                                              : std::same_as<T, float>  ? "float32"
                                                                        : "float64";
    config.erase("auto_map");
    write_json(folder / "config.json", config);
  }

  void write_gguf(const Path& path, std::optional<Format> format) {
    if (is_same_file(path, source_.base))
      fail<ValueError>("'", path.string(), "' is the base model's own file; choose another");
    const Path folder = std::filesystem::absolute(path).parent_path();
    make_folder(folder);
    io::Metadata metadata;
    const RopeFactors factors = describe(metadata);
    Decoder<T, D>& decoder = merged_copy(folder);
    if (gguf_interleaves(decoder.config) && !decoder.config.rope.interleaved) reorder(decoder, true);
    Parts parts{named_parameters(Named<Decoder<T, D>>{decoder, gguf_names()})};
    std::vector<ParameterHandle> matrices;
    for (auto& [name, parameter] : parts.all) {
      // llama.cpp needs these in float.
      if (parameter.shape().rank() > 1 && name.find("gate_inp") == std::string::npos && !name.starts_with("position")) {
        matrices.push_back(parameter);
      } else {
        parameter = Parameter<float, D>(cast<float>(parameter.template as<T, D>()) +
                                        (name.ends_with("norm.weight") ? decoder.config.norm_offset : 0));
      }
    }
    for (const auto& [name, divisors] : factors)
      parts.all.emplace_back(name, Parameter(Tensor<>::from(divisors, {divisors.size()})));
    const Format stored = format.value_or(std::same_as<T, bfloat16> ? Format::BF16 : Format::F32);
    quantize(matrices, stored);
    metadata["general.file_type"] = stored == Format::F16    ? 1U
                                    : stored == Format::Q4_0 ? 2U
                                    : stored == Format::Q8_0 ? 7U
                                    : stored == Format::BF16 ? 32U
                                                             : 0U;
    metadata["general.quantization_version"] = 2U;
    io::save(parts, path, {.metadata = std::move(metadata)});
  }

 private:
  Decoder<T, D>& merged_copy(const Path& folder) {
    Decoder<T, D>& copy = copy_.emplace(model_.blank());
    set_trainable(copy, false);
    offload(copy, (model_.options.scratch.empty() ? folder : model_.options.scratch).string());
    copy_weights(model_.ready(), copy);
    copy.merge();
    return copy;
  }

  static void reorder(Decoder<T, D>& decoder, bool interleaves) {
    for (const auto& [name, parameter] : named_parameters(decoder)) {
      if (is_rotated(name))
        parameter.assign(reordered_pairs(parameter.template as<T, D>(), decoder.config, interleaves));
    }
  }

  /// Fills in the settings and the tokenizer, and returns RoPE's tensors.
  RopeFactors describe(io::Metadata& metadata) {
    RopeFactors factors;
    if (source_.is_gguf) {
      metadata = io::read_metadata(source_.base);
      std::erase_if(metadata, [](const auto& entry) {
        return entry.first.starts_with("slimgrad/") || entry.first.starts_with("quantize.");
      });
      for (const char* tensor : rope_tensors) {
        if (source_.shapes.contains(tensor)) factors[tensor] = io::read(source_.base, tensor).to_vector();
      }
      return factors;
    }
    const GgufSettings settings(source_.config, source_.json, source_.name);
    Shapes shapes;
    Decoder<T, D> empty(source_.config);
    for (const auto& [name, parameter] : named_parameters(Named<Decoder<T, D>>{empty, gguf_names()}))
      shapes[name] = parameter.shape();
    settings.check(source_.config, shapes, source_.name);
    metadata = settings.metadata;
    const Tokenizer& tokenizer = model_.tokenizer();
    add_tokenizer(metadata, tokenizer_files_at(source_.tokenizer_path()), stages_of(tokenizer),
                  source_.config.vocabulary);
    if (const auto end = tokenizer.end_token())
      metadata.emplace("tokenizer.ggml.eos_token_id", static_cast<std::uint32_t>(*end));
    try {
      if (const auto end = end_of_turn(tokenizer))
        metadata["tokenizer.ggml.eot_token_id"] = static_cast<std::uint32_t>(*end);
    } catch (const ValueError&) {  // NOLINT(bugprone-empty-catch)
      // Without a template that can be run, there are no turns.
    }
    trim();
    return settings.factors;
  }

  Loaded<T, D>& model_;
  const Source& source_;
  std::optional<Decoder<T, D>> copy_;
};

}  // namespace slimgrad::lm::detail
