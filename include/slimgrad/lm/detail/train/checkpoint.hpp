#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>

#include "slimgrad/lm/detail/train/progress.hpp"
#include "slimgrad/lm/detail/train/ranks.hpp"
#include "slimgrad/lm/detail/train/rules.hpp"

namespace slimgrad::lm::detail {

/// What must be the same for a resumed run to be the same run.
using RunSettings = std::map<std::string, std::string>;

inline RunSettings settings_of(const FinetuneOptions& options, const Dataset& data) {
  constexpr const char* optimizers[] = {"adamw", "adamw8bit", "adafactor"};
  const auto exact = [](double number) { return Json(number).dump(); };
  return {{"batch", text_of(options.batch)},
          {"context", text_of(options.context)},
          {"optimizer", optimizers[static_cast<int>(options.optimizer)]},
          {"lr", options.lr ? exact(*options.lr) : "the default"},
          {"warmup", options.warmup ? text_of(*options.warmup) : "the default"},
          {"weight decay", exact(options.weight_decay)},
          {"clip", exact(options.clip)},
          {"seed", text_of(options.seed)},
          {"data", data.digest()},
          {"length", options.steps > 0    ? text_of(options.steps, " steps")
                     : options.epochs > 0 ? text_of(options.epochs, " epochs")
                                          : "the default"}};
}

/// Tells apart the files of two models: all of a small one, and a thousand samples of a large one.
inline std::string digest_of_files(const Path& path) {
  std::set<Path> files;
  if (std::filesystem::is_regular_file(path)) files.insert(path);
  for (const auto& each : std::filesystem::is_directory(path) ? std::filesystem::directory_iterator(path)
                                                              : std::filesystem::directory_iterator()) {
    const std::string name = each.path().filename();
    if (name.ends_with(".safetensors") || name == "config.json" || name == "tokenizer.json" ||
        name == "tokenizer_config.json" || name == "chat_template.jinja")
      files.insert(each.path());
  }
  std::uint64_t digest = 0;
  for (const Path& file : files) {
    std::ifstream in(file, std::ios::binary);
    char sample[256];
    const auto stride =
        static_cast<std::streamoff>(std::max<std::uintmax_t>(sizeof(sample), std::filesystem::file_size(file) / 1024));
    for (std::streamoff at = 0; in.seekg(at).read(sample, sizeof(sample)).gcount() > 0; at += stride) {
      for (std::streamsize i = 0; i < in.gcount(); ++i)
        digest = (digest ^ static_cast<unsigned char>(sample[i])) * 0x100000001B3 + 1;
    }
  }
  return text_of(std::hex, digest, "/");
}

/// A run's checkpoint, which has only the parameters that are trained.
template <Real T, Device D>
class RunCheckpoint {
 public:
  RunCheckpoint(Loaded<T, D>& model, const Dataset& data, const FinetuneOptions& options)
      : path_(options.checkpoint), extends_(options.extend), settings_(settings_of(options, data)) {
    for (const NamedParameter& each : named_parameters(model.decoder)) {
      if (each.second.trainable()) trained_.all.push_back(each);
    }
    settings_["type"] = std::same_as<T, bfloat16> ? "bfloat16" : std::same_as<T, float> ? "float" : "double";
    settings_["quantisation"] =
        model.options.quantize ? text_of("format ", static_cast<int>(*model.options.quantize)) : "none";
    Json adapters = model.adapters.json;
    if (adapters.is_object()) adapters.erase("base_model_name_or_path");
    settings_["choice of adapters"] = adapters.dump();
    settings_["model"] = digest_of_files(model.source.base) + digest_of_files(model.source.adapter);
  }

  [[nodiscard]] bool is_there() const { return !path_.empty() && exists_at(path_); }

  /// Throws if the file is of another run. It reads no tensor.
  void check() const {
    if (!is_there()) return;
    const Json own = metadata_under(io::read_metadata(path_), "slimgrad/checkpoint")[""];
    const Json header = own.is_string() ? Json::parse(own.get<std::string>(), nullptr, false) : Json();
    const Settings saved = Settings(header, path_).child("strings");
    if (!saved.has("progress")) saved.refuse("is not a checkpoint of finetune");
    for (const auto& [name, value] : settings_) {
      if (saved.text(name) == value || (name == "length" && extends_)) continue;
      const bool is_readable =
          name != "data" && name != "model" && name != "choice of adapters" && name != "quantisation";
      fail<ValueError>("'", path_.string(), "' is the checkpoint of a run with another ", name,
                       is_readable ? ": " + saved.text(name) + ", not " + value : "", ". Save this run elsewhere",
                       name == "length" ? ", or extend that one (--resume)" : "");
    }
  }

  template <RankGroup Ranks>
  [[nodiscard]] Progress load(const Rules& rules, const Ranks& ranks) const {
    RunSettings saved;
    if constexpr (std::same_as<Ranks, Alone>) {
      saved = io::load_checkpoint(trained_, path_);
    } else {
      saved = rules.with_policy(
          0, [&](const auto& update) { return io::load_checkpoint(trained_, path_, jointly(ranks, update)); });
    }
    return Progress::parse(saved["progress"], path_);
  }

  void save(const Progress& progress) const {
    if (path_.empty()) return;
    RunSettings strings = settings_;
    strings["progress"] = progress.text();
    io::save_checkpoint(trained_, path_, strings, {.self_contained = true});
  }

 private:
  Path path_;
  bool extends_;
  RunSettings settings_;
  Parts trained_;
};

}  // namespace slimgrad::lm::detail
