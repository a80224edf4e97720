#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <system_error>

#include "slimgrad/detail/io/base_weights.hpp"
#include "slimgrad/detail/io/header.hpp"

namespace slimgrad::detail::io {

/// Reads a sharded model's index file. Only the tensors that it names count, each from the shard that it names.
inline Header read_shards(const Path& path) {
  const InputFile index(path);
  if (const std::string start = index.text(0, std::min<std::uint64_t>(index.size(), 32));
      start.starts_with("version ")) {
    refuse_other_kind(index, start);
  }
  const Json object = read_object(index, "text", 0, index.size());
  const Json& places = member(object, "weight_map");
  if (!places.is_object()) index.refuse("is not an index of shards: it has no weight_map");

  Header whole;
  std::map<std::string, Header> shards;
  const auto open = std::make_shared<OpenFiles>();
  for (const auto& [name, place] : places.get_ref<const Json::object_t&>()) {
    const std::string shard = place.is_string() ? place.get<std::string>() : "";
    if (shard.empty() || shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      index.refuse("is damaged: the shard of '", name, "' must be the name of a file beside it");
    }
    if (!shards.contains(shard)) shards.emplace(shard, read_header(path.parent_path() / shard, open));
    auto entry = shards.at(shard).entries.extract(name);
    if (entry.empty()) index.refuse("puts '", name, "' in '", shard, "', which does not have it");
    whole.entries.insert(std::move(entry));
    whole.metadata.merge(shards.at(shard).metadata);
  }
  return whole;
}

/// The tensors of a file, of an index of shards, or of a folder that has either under its usual name.
inline Header read_archive(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    if (path.extension() == ".json") return read_shards(path);
    Header header = read_header(path);
    add_frozen_entries(header, path);
    return header;
  }
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"}) {
    if (std::filesystem::exists(path / name, ignored)) return read_archive(path / name);
  }
  fail<FileError>("'", path.string(), "' is a folder with neither model.safetensors nor model.safetensors.index.json");
}

}  // namespace slimgrad::detail::io
