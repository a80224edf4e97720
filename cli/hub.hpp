#pragma once

// Fetches a model by its name into the cache that Hugging Face's libraries use.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "download.hpp"
#include "terminal.hpp"

namespace cli {

/// How much of a model a command needs.
enum class Need : std::uint8_t { Config, Tokenizer, Weights };

class HubModel {
 public:
  explicit HubModel(std::string name) : name_(std::move(name)), snapshot_(lm_detail::cached_snapshot(name_)) {
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
    if (token_.empty() && lm_detail::exists_at(lm_detail::hub_home() / "token"))
      token_ = lm_detail::trimmed(lm_detail::read_file(lm_detail::hub_home() / "token"));
  }

  /// It asks the network for nothing if the cache has it all.
  void fetch(Need need) {
    if (is_complete(need)) return;
    if (const std::string offline = lm_detail::environment("HF_HUB_OFFLINE", "0");
        offline != "0" && lm_detail::lower_case(offline) != "false")
      fail<sg::FileError>("'", name_,
                          "' is no file or folder, is not all in the Hugging Face cache, and HF_HUB_OFFLINE is set");
    snapshot_.clear();
    const bool is_adapter = !get("config.json");
    if (is_adapter && !get("adapter_config.json"))
      fail<sg::FileError>("'", name_, "' is no file or folder, and ", endpoint_, " has no such model for you (status ",
                          status_, "). If it is private or gated, set HF_TOKEN");
    if (!is_adapter)
      lm_detail::read_config(lm_detail::text_config_of(lm_detail::read_json(snapshot_ / "config.json"), name_), name_);
    // What says that the cache is complete comes last.
    for (const char* file : {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
                             "chat_template.jinja", "chat_template.json", "tokenizer.model", "tokenizer.json"}) {
      if (is_adapter || need >= Need::Tokenizer) get(file);
    }
    if (is_adapter) require("adapter_model.safetensors");
    if (need == Need::Weights && !is_adapter && !get("model.safetensors")) {
      require("model.safetensors.index.json");
      for (const std::string& shard : shards()) require(shard);
    }
    lm_detail::make_folder(folder_ / "refs");
    if (lm_detail::cached_snapshot(name_) != snapshot_)
      lm_detail::write_file(folder_ / "refs" / "main", snapshot_.filename());
  }

 private:
  [[nodiscard]] bool has(const std::string& file) const {
    return !snapshot_.empty() && lm_detail::exists_at(snapshot_ / file);
  }

  [[nodiscard]] bool is_complete(Need need) const {
    if (has("adapter_config.json")) return has("adapter_model.safetensors");
    if (!has("config.json") || (need >= Need::Tokenizer && !has("tokenizer.json"))) return false;
    return need < Need::Weights || has("model.safetensors") ||
           (has("model.safetensors.index.json") &&
            std::ranges::all_of(shards(), [&](const std::string& shard) { return has(shard); }));
  }

  [[nodiscard]] std::set<std::string> shards() const {
    const lm_detail::Json json = lm_detail::read_json(snapshot_ / "model.safetensors.index.json");
    const lm_detail::Settings index(json, name_);
    std::set<std::string> files;
    for (const lm_detail::Json& file : index.child("weight_map").json()) {
      if (!file.is_string() || !lm_detail::is_plain_name(file.get<std::string>()))
        index.refuse("has a shard named " + lm_detail::shown(file));
      files.insert(file.get<std::string>());
    }
    return files;
  }

  void require(const std::string& file) {
    if (!get(file))
      fail<sg::FileError>("'", name_, "' has no ",
                          file == "model.safetensors.index.json" ? "safetensors weights" : file, " (status ", status_,
                          ")");
  }

  /// False if the model has no such file. The first file fixes the commit for the rest.
  bool get(const std::string& file) {
    if (has(file)) return true;
    const std::string url = text_of(endpoint_, "/", name_, "/resolve/main/", file);
    Request request(url, token_);
    request.head();
    status_ = status_ == 401 || status_ == 403 ? status_ : request.status;
    if (request.status == 401 || request.status == 403 || request.status == 404) return false;
    if (request.status != 200) fail<sg::FileError>(url, ": the server answers with status ", request.status);
    auto& headers = request.headers;
    const std::string commit = headers["x-repo-commit"];
    const std::string checksum = lm_detail::replaced(
        lm_detail::replaced(headers[headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"], "W/", ""), "\"", "");
    if (!lm_detail::is_plain_name(commit) || !lm_detail::is_plain_name(checksum) ||
        (checksum.size() != 40 && checksum.size() != 64))
      fail<sg::FileError>(url, ": the server names no commit or no checksum, so it is not a model hub");
    if (snapshot_.empty()) snapshot_ = folder_ / "snapshots" / commit;
    if (snapshot_.filename() != commit)
      fail<sg::FileError>("'", name_, "' changed while it was being fetched; run the command again");
    lm_detail::make_folder(snapshot_);
    lm_detail::make_folder(folder_ / "blobs");
    if (!lm_detail::exists_at(folder_ / "blobs" / checksum)) {
      const std::size_t size = std::strtoull(
          headers[headers.contains("x-linked-size") ? "x-linked-size" : "content-length"].c_str(), nullptr, 10);
      note(text_of("Fetching ", name_, "/", file, size >> 20 > 0 ? text_of(", ", size >> 20, " MiB") : ""));
      StatusLine line;
      download(url, token_, folder_ / "blobs" / checksum, size, [&](std::size_t done) {
        if (size > 0) line.show(static_cast<double>(done) / static_cast<double>(size), text_of(done >> 20, " MiB"));
      });
    }
    std::error_code error;
    if (!has(file))
      std::filesystem::remove(snapshot_ / file, error),
          std::filesystem::create_symlink(Path("../../blobs") / checksum, snapshot_ / file, error);
    if (!has(file)) fail<sg::FileError>("'", (snapshot_ / file).string(), "' cannot be made: ", error.message());
    return true;
  }

  std::string name_;
  Path folder_ = lm_detail::hub_folder(name_);
  Path snapshot_;
  std::string endpoint_ = lm_detail::environment("HF_ENDPOINT", "https://huggingface.co");
  std::string token_ = lm_detail::environment("HF_TOKEN");
  long status_ = 0;
};

/// Fetches the model if it is a name on the hub, and then an adapter's base if that is.
inline void fetch(const std::string& model, const std::string& other_base, Need need) {
  if (lm_detail::is_hub_name(model)) HubModel(model).fetch(need);
  const auto named = lm_detail::base_named_by(lm_detail::locate(model));
  const std::string base = !named ? "" : other_base.empty() ? named->place : other_base;
  if (lm_detail::is_hub_name(base)) HubModel(base).fetch(need);
}

}  // namespace cli
