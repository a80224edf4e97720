#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "slimgrad/lm/batch.hpp"
#include "slimgrad/lm/detail/gguf/read_config.hpp"
#include "slimgrad/lm/detail/hub_cache.hpp"

namespace slimgrad::lm::detail {

/// The metadata of an adapter that holds its base's path from the adapter's own folder.
inline constexpr const char* base_path_key = "relative_base_path";

struct BaseName {
  std::string name;   // As the adapter's configuration has it.
  std::string place;  // The same, or the path that the adapter was saved beside, if that is still there.
};

/// The base model that an adapter's folder names, or nothing if it is no such folder.
inline std::optional<BaseName> base_named_by(const Path& folder) {
  if (!exists_at(folder / "adapter_config.json")) return std::nullopt;
  const Json json = read_json(folder / "adapter_config.json");
  const std::string name = Settings(json, folder / "adapter_config.json").text("base_model_name_or_path");
  const io::Metadata metadata = exists_at(folder / "adapter_model.safetensors")
                                    ? io::read_metadata(folder / "adapter_model.safetensors")
                                    : io::Metadata();
  const Json beside = metadata_under(metadata, base_path_key)[""];
  const bool is_beside = beside.is_string() && exists_at(folder / beside.get<std::string>());
  return BaseName{name, is_beside ? std::filesystem::canonical(folder / beside.get<std::string>()).string() : name};
}

/// Where a model's files are, and what they say of it. No weight is read.
struct Source {
  std::string name;  // Of the base, as the user or the adapter gave it.
  Path base;         // A folder or a GGUF file.
  Path adapter;      // A folder, or empty.
  bool is_gguf = false;
  bool has_relative_name = false;  // `name` is a path that means the base only from some folders.
  bool is_nested = false;          // The language model is part of one that also sees images.
  Json json;                       // config.json
  Config config;                   // For the weights as they are stored.
  Shapes shapes;                   // Empty if the folder has no weights.
  Tokens stop_tokens;

  explicit Source(const Path& path, const std::string& other_base = "")
      : name(path), base(std::filesystem::absolute(locate(path))) {
    std::string place = name;
    if (const std::optional<BaseName> named = base_named_by(base)) {
      adapter = base;
      name = other_base.empty() ? named->name : other_base;
      place = other_base.empty() ? named->place : other_base;
      if (!exists_at(place) && !(is_hub_name(place) && !cached_snapshot(place).empty()))
        fail<FileError>(
            "'", path.string(), "' is an adapter for '", name,
            "', which is no file or folder, and is not in the Hugging Face cache; the option base says where it is");
      base = std::filesystem::absolute(locate(place));
    } else if (!other_base.empty()) {
      fail<ValueError>("'", name, "' is no adapter, so it takes no base");
    }
    has_relative_name = Path(name).is_relative() && exists_at(place);
    is_gguf = detail::is_gguf(base);
    is_gguf ? read_gguf() : read_folder();
  }

  /// Whether the weights are stored as bfloat16.
  [[nodiscard]] bool is_bfloat16() const {
    const Settings settings(json, name);
    return settings[settings.has("dtype") ? "dtype" : "torch_dtype"] == "bfloat16";
  }

  /// An adapter's folder may have a tokenizer of its own.
  [[nodiscard]] const Path& tokenizer_path() const {
    return !adapter.empty() && exists_at(adapter / "tokenizer.json") ? adapter : base;
  }

  [[nodiscard]] bool has_tensor_ending(const std::string& end) const {
    return std::ranges::any_of(shapes, [&](const auto& tensor) { return tensor.first.ends_with(end); });
  }

 private:
  void read_folder() {
    const Path file = base / "config.json";
    if (!exists_at(file))
      fail<FileError>("'", name, "' is neither a GGUF file nor a folder with config.json or adapter_config.json");
    const Json whole = read_json(file);
    json = text_config_of(whole, file);
    is_nested = Settings(whole, file).text("model_type") == "gemma3";
    config = read_config(json, file);
    for (const char* weights : {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"}) {
      if (shapes.empty() && exists_at(base / weights)) shapes = io::read_shapes(base);
    }
    config.fuses_expert_gate = has_tensor_ending("experts.gate_up_proj");
    const Json generation = read_json_if_there(base / "generation_config.json");
    add_stop_tokens(Settings(generation.contains("eos_token_id") ? generation : json, file)["eos_token_id"]);
  }

  void read_gguf() {
    const io::Metadata metadata = io::read_metadata(base);
    shapes = io::read_shapes(base);
    RopeFactors factors;
    for (const char* tensor : rope_tensors) {
      if (shapes.contains(tensor) && shapes[tensor].elements() <= 4096)
        factors[tensor] = io::read(base, tensor).to_vector();
    }
    json = config_of_gguf(metadata, shapes, factors, name);
    config = read_config(json, name);
    config.rope.interleaved = config.windowed_rope.interleaved = gguf_interleaves(config);
    config.norm_offset = 0;
    config.flat_shared_gate =
        shapes.contains("blk.0.ffn_gate_inp_shexp.weight") && shapes["blk.0.ffn_gate_inp_shexp.weight"].rank() == 1;
    for (const char* kind : {"eos", "eot", "eom"})
      add_stop_tokens(metadata_under(metadata, text_of("tokenizer.ggml.", kind, "_token_id"))[""]);
    json["eos_token_id"] = stop_tokens;
    json["bos_token_id"] = metadata_under(metadata, "tokenizer.ggml.bos_token_id")[""];
    constexpr int mostly_bfloat16 = 32;
    json["dtype"] = metadata_under(metadata, "general.file_type")[""] == mostly_bfloat16 ? "bfloat16" : "float32";
  }

  /// One id, or a list of them.
  void add_stop_tokens(const Json& ids) {
    for (const Json& id : ids) {
      if (id.is_number_integer()) stop_tokens.push_back(id.get<std::int64_t>());
    }
  }
};

}  // namespace slimgrad::lm::detail
