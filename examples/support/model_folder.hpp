#pragma once

// A model as transformers stores it: a folder with config.json, the weights and the tokenizer's files.

#include <concepts>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>
#include <utility>

namespace examples {

using Path = std::filesystem::path;

inline void write_json(const Path& path, const nlohmann::json& json) {
  if (!(std::ofstream(path) << json.dump(2) << '\n' << std::flush))
    throw std::runtime_error("cannot write '" + path.string() + "'");
}

class ModelFolder {
 public:
  Path path;
  nlohmann::json config;

  explicit ModelFolder(Path folder) : path(std::move(folder)) {
    std::ifstream file(path / "config.json");
    config = nlohmann::json::parse(file, nullptr, false);
    if (!config.is_object()) refuse(file.is_open() ? "is not a JSON object" : "cannot be opened");
  }

  /// `key` may lead into objects, as in "a/b". One that is missing or null gives `usual`.
  template <std::copyable Value>
  [[nodiscard]] Value setting(const std::string& key, Value usual) const {
    const nlohmann::json::json_pointer place("/" + key);
    if (!config.contains(place) || config[place].is_null()) return usual;
    const nlohmann::json& found = config[place];
    if (found.type() != nlohmann::json(usual).type() &&
        !(std::floating_point<Value> ? found.is_number()
                                     : std::same_as<Value, slimgrad::Index> && found.is_number_integer())) {
      refuse("has " + key + " " + found.dump() + " but needs a value like " + nlohmann::json(usual).dump());
    }
    return found.get<Value>();
  }

  template <std::copyable Value>
  void require(const std::string& key, const Value& only) const {
    const nlohmann::json found = setting(key, only);
    if (found != only)
      refuse("has " + key + " " + found.dump() + " but this program needs " + nlohmann::json(only).dump());
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::runtime_error("'" + (path / "config.json").string() + "' " + why);
  }

  /// Gives a folder of weights of type T the rest of this one's files.
  template <slimgrad::Real T>
  void complete(const Path& folder) const {
    nlohmann::json exported = config;
    exported["dtype"] = exported["torch_dtype"] = std::same_as<T, slimgrad::bfloat16> ? "bfloat16" : "float32";
    write_json(folder / "config.json", exported);
    for (const char* name : {"generation_config.json", "tokenizer.json", "tokenizer_config.json",
                             "special_tokens_map.json", "chat_template.jinja", "vocab.json", "merges.txt",
                             "tokenizer.model", "added_tokens.json", "chat_template.json"}) {
      if (!std::filesystem::exists(path / name)) continue;
      std::filesystem::remove(folder / name);  // It may be read-only, like the one that it was copied from.
      std::filesystem::copy_file(path / name, folder / name);
    }
  }
};

}  // namespace examples
