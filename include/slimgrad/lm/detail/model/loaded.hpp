#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/model/adapters.hpp"
#include "slimgrad/lm/tokenizer.hpp"

namespace slimgrad::lm {

/// Where a model's weights are.
enum class Weights : std::uint8_t {
  Resident,   ///< In memory.
  Lazy,       ///< The frozen ones stay on disk, and the trained ones are in memory.
  Offloaded,  ///< All are on disk, and so is the optimizer's state.
};

struct LoadOptions {
  std::optional<LoraOptions> lora = std::nullopt;  ///< Adds adapters. An adapter's folder brings its own.
  std::optional<Format> quantize = std::nullopt;   ///< For the frozen matrices.
  /// Whether the base's weights are frozen. By default they are with adapters, `quantize`, lazy weights or a GGUF file.
  std::optional<bool> frozen = std::nullopt;
  /// By default `finetune` chooses, and any other first use makes them resident.
  std::optional<Weights> weights = std::nullopt;
  std::filesystem::path scratch{};  ///< The folder for working files. The default is TMPDIR, or else /var/tmp.
  std::string base{};               ///< An adapter's base, if it is not where the adapter says.
};

namespace detail {

inline Path scratch_folder(const Path& given) {
  return given.empty() ? Path(environment("TMPDIR", "/var/tmp")) : given;
}

/// A decoder with all that it came from. Its weights are read when they are first needed, so that a memory budget that
/// is named later can still decide where they go.
template <Real T, Device D>
class Loaded {
 public:
  Source source;
  LoadOptions options;
  Adapters adapters;
  Decoder<T, D> decoder;
  std::optional<Weights> placed;

  Loaded(Source files, LoadOptions given)
      : source(std::move(files)), options(std::move(given)), adapters(choose_adapters()), decoder(blank()) {
    if (!is_frozen() && (adapters || options.quantize || options.weights == Weights::Lazy))
      fail<ValueError>("load: the weights must be frozen to have adapters, or to be quantised or lazy",
                       source.adapter.empty() ? "" : "; to train them all, export the adapter first");
  }

  [[nodiscard]] bool is_frozen() const {
    return options.frozen.value_or(adapters || options.quantize || options.weights == Weights::Lazy || source.is_gguf);
  }

  /// A decoder like this one, with no values.
  [[nodiscard]] Decoder<T, D> blank() const {
    Config config = source.config;
    // PEFT's copy of a head or an embedding that it trained in full is not tied.
    const Names names = transformers_names(config);
    const auto is_replaced = [&](const std::string& name) {
      return adapters.whole.contains(name + ".weight") && !adapters.layers.contains(name);
    };
    config.tied = config.tied && !is_replaced(names.head) && !is_replaced(names.token_embedding);
    Decoder<T, D> made(config);
    set_trainable(made, !is_frozen());
    made.for_each_projection([&](const std::string& name, Projection<T, D>& projection) {
      if (adapters.layers.contains(name))
        projection.adapted.emplace(std::move(projection.plain), adapters.layers.at(name));
    });
    set_training(made, false);
    return made;
  }

  /// Throws unless the files have every weight. It reads none.
  void check() const {
    if (source.shapes.empty())
      fail<FileError>("'", source.name, "' has neither model.safetensors nor model.safetensors.index.json");
    if (source.config.experts > 0 && !source.is_gguf) return;  // Stacking them would.
    Decoder<T, D> trial(source.config);
    set_trainable(trial, false);
    load_base(trial, {.lazy = true});
  }

  /// Reads the weights, or moves them to disk if they have been read.
  void place(Weights where, const Path& scratch) {
    if (placed >= where) return;
    const bool stays_in_file = !placed && !options.quantize && is_frozen();
    if (where != Weights::Resident) move_to_disk(decoder, where, !stays_in_file, scratch);
    if (!placed) read_weights(where != Weights::Resident && stays_in_file);
    placed = where;
  }

  Decoder<T, D>& ready() {
    if (!placed) place(options.weights.value_or(Weights::Resident), scratch_folder(options.scratch));
    return decoder;
  }

  static void move_to_disk(Decoder<T, D>& which, Weights where, bool frozen_too, const Path& scratch) {
    std::vector<ParameterHandle> moved = parameters(which);
    std::erase_if(moved, [&](const ParameterHandle& each) {
      return each.trainable() ? where != Weights::Offloaded : !frozen_too;
    });
    if (!moved.empty()) offload(moved, scratch.string());
  }

  [[nodiscard]] bool has_tokenizer() const {
    return source.is_gguf || exists_at(source.tokenizer_path() / "tokenizer.json");
  }

  const Tokenizer& tokenizer() {
    if (!tokenizer_) tokenizer_.emplace(source.tokenizer_path());
    return *tokenizer_;
  }

  void merge() {
    ready().merge();
    adapters = {};
    source.config.tied = decoder.config.tied;
  }

 private:
  [[nodiscard]] Adapters choose_adapters() const {
    if (!source.adapter.empty()) {
      Adapters stored = stored_adapters(source);
      if (options.lora && stored.json["r"] != options.lora->rank)
        fail<ValueError>("load: the rank is ", options.lora->rank, " but '", source.adapter.string(),
                         "' has adapters of rank ", shown(stored.json["r"]), "; to start new ones, export it first");
      return stored;
    }
    if (!options.lora) return {};
    std::vector<std::string> names;
    Decoder<T, D>(source.config).for_each_projection([&](const std::string& name, Projection<T, D>& /*projection*/) {
      names.push_back(name);
    });
    return new_adapters(*options.lora, names, source);
  }

  void read_weights(bool lazy) {
    check();
    const bool unties = source.config.tied && !decoder.config.tied;
    load_base(decoder, {.leave = unties ? std::vector<std::string>{"lm_head.weight", "output.weight"}
                                        : std::vector<std::string>(),
                        .quantize = options.quantize,
                        .lazy = lazy});
    if (unties) copy_weights(decoder.token_embedding.weight(), decoder.head.weight());
    if (!source.adapter.empty()) load_adapters(decoder, adapters, source);
  }

  void load_base(Decoder<T, D>& into, io::LoadOptions how) const {
    how.leave.emplace_back("lora_?.weight");
    if (source.is_gguf) {
      how.ignore.assign(std::begin(rope_tensors), std::end(rope_tensors));
      io::load(Named<Decoder<T, D>>{into, gguf_names()}, source.base, how);
      return;
    }
    how.ignore = {"rotary_emb.inv_freq", "attn.bias", "attn.masked_bias", "vision_tower.*", "multi_modal_projector.*"};
    how.stack = {"experts"};
    how.rename = {{"language_model.", ""}};
    if (into.config.is_gpt2) how.transpose = gpt2_transposed_weights();
    // A model that was saved without its head has no prefix.
    if (source.shapes.contains("wte.weight") || source.shapes.contains("embed_tokens.weight")) {
      const std::string prefix = into.config.is_gpt2 ? "transformer." : "model.";
      how.rename = {{"", prefix}, {prefix + "lm_head", "lm_head"}};
    }
    io::load(into, source.base, how);
  }

  std::optional<Tokenizer> tokenizer_;
};

}  // namespace detail
}  // namespace slimgrad::lm
