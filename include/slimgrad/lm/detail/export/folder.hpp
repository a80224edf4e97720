#pragma once

// The files of an exported folder, apart from its weights.

#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

#include "slimgrad/lm/detail/model/source.hpp"
#include "slimgrad/lm/tokenizer.hpp"

namespace slimgrad::lm::detail {

inline bool is_same_file(const Path& a, const Path& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(a, b, ignored);
}

inline bool names_gguf(const Path& path) { return lower_case(path.extension().string()) == ".gguf"; }

inline void make_folder(const Path& folder) {
  std::error_code error;
  if (!folder.empty() && !std::filesystem::create_directories(folder, error) && error)
    fail<FileError>("'", folder.string(), "' cannot be made: ", error.message());
}

/// An existing file stays whole until the new one is.
inline void write_file(const Path& path, const std::string& text) {
  const Path partial = path.parent_path() / ("." + path.filename().string() + ".partial");
  std::error_code error;
  if (std::ofstream(partial, std::ios::binary) << text << std::flush) {
    std::filesystem::rename(partial, path, error);
    if (!error) return;
  }
  std::filesystem::remove(partial, error);
  fail<FileError>("'", path.string(), "' cannot be written; is the disk full?");
}

inline void write_json(const Path& path, const Json& json) {
  write_file(path, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

/// A folder is one model. If it had an adapter beside merged weights, transformers would apply that twice.
inline void check_export_folder(const Path& folder, const Source& source, bool is_adapter) {
  if (is_same_file(folder, source.base))
    fail<ValueError>("'", folder.string(), "' is the base model's own folder; choose another");
  if (exists_at(folder) && !std::filesystem::is_directory(folder))
    fail<FileError>("'", folder.string(), "' is a file, not a folder");
  for (const std::string name : {"model.safetensors", "config.json", "adapter_model.safetensors", "adapter_config.json",
                                 "model.safetensors.index.json", "pytorch_model.bin"}) {
    const bool is_replaced =
        is_adapter ? name.starts_with("adapter") : name == "model.safetensors" || name == "config.json";
    if (!is_replaced && exists_at(folder / name))
      fail<ValueError>("'", folder.string(), "' has ", name, " of another model; choose another folder");
  }
}

inline void write_tokenizer_files(const Path& folder, const Source& source) {
  const Path& from = source.tokenizer_path();
  if (is_same_file(from, folder)) return;
  if (is_gguf(from)) {
    const TokenizerFiles files = tokenizer_files_at(from);
    write_json(folder / "tokenizer.json", files.tokenizer);
    return write_json(folder / "tokenizer_config.json", files.config);
  }
  for (const char* name :
       {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json",
        "vocab.json", "merges.txt", "chat_template.jinja", "chat_template.json"}) {
    // One from elsewhere would be mixed with this tokenizer's.
    if (!exists_at(from / name) && exists_at(folder / name) && std::string_view(name).starts_with("chat_template"))
      fail<ValueError>("'", folder.string(), "' has the ", name,
                       " of another model; remove it, or choose another folder");
    if (exists_at(from / name)) write_file(folder / name, read_file(from / name));
  }
  const Path more = "additional_chat_templates";
  if (!exists_at(from / more)) return;
  make_folder(folder / more);
  for (const auto& each : std::filesystem::directory_iterator(from / more))
    write_file(folder / more / each.path().filename(), read_file(each.path()));
}

}  // namespace slimgrad::lm::detail
