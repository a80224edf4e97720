#pragma once

#include <string>

#include "slimgrad/lm/detail/settings.hpp"

namespace slimgrad::lm::detail {

/// A tokenizer as transformers saves it. One from a GGUF file is translated to this.
struct TokenizerFiles {
  std::string name;  // For errors.
  Json tokenizer;
  Json config;  // With the chat template, wherever that was.
};

/// A special token's text, which a configuration may wrap in an object.
inline std::string content_of(const Json& token) {
  const Json& content = token.is_object() && token.contains("content") ? token.at("content") : token;
  return content.is_string() ? content.get<std::string>() : "";
}

/// `path` is a model's folder, or a tokenizer.json.
inline TokenizerFiles read_tokenizer_files(const Path& path) {
  const bool is_file = path.extension() == ".json";
  const Path folder = is_file ? path.parent_path() : path;
  const Path file = is_file ? path : folder / "tokenizer.json";
  if (!exists_at(file)) {
    const bool has_older = exists_at(folder / "tokenizer.model") || exists_at(folder / "vocab.json");
    fail<FileError>("'", folder.string(), "' has no tokenizer.json",
                    has_older ? "; transformers' save_pretrained makes one from the tokenizer files that it has" : "");
  }
  TokenizerFiles files{file.string(), read_json(file), read_json_if_there(folder / "special_tokens_map.json")};
  files.config.update(read_json_if_there(folder / "chat_template.json"));
  const Json config = read_json_if_there(folder / "tokenizer_config.json");
  for (const auto& [key, value] : config.items()) {
    if (!value.is_null()) files.config[key] = value;
  }
  if (exists_at(folder / "chat_template.jinja")) {
    const std::string text = read_file(folder / "chat_template.jinja");
    files.config["chat_template"] = text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  }
  if (const Json named = files.config["chat_template"]; named.is_array()) {
    files.config["chat_template"] = nullptr;
    for (const Json& each : named) {
      const Settings one(each, files.name);
      if (one.text("name") == "default") files.config["chat_template"] = one.text("template");
    }
  }
  return files;
}

}  // namespace slimgrad::lm::detail
